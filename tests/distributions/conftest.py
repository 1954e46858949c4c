from tensor_helpers import seed_global_generator  # noqa: F401 (an autouse fixture)
