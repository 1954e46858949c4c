"""Seeds and generators that are independent of the global random state."""

import secrets

import numpy as np
import torch

from .errors import validate_count

# The position and length of the Mersenne Twister's state in `Generator.get_state`, in int64 words.
_TWISTER_OFFSET, _TWISTER_WORD_COUNT = 3, 624


def resolve_seed(seed: int | None) -> int:
    """Return ``seed``, or if it is None a new one that can be recorded."""
    if seed is None:
        return secrets.randbits(31)
    validate_count(seed, "seed", 0, 2**63 - 1)
    return int(seed)


def create_generator(seed: int | None, device: torch.device) -> torch.Generator:
    """Return a generator whose stream depends on all the bits of ``seed``."""
    seed = resolve_seed(seed)
    generator = torch.Generator(device).manual_seed(seed)
    if generator.device.type == "cpu" and seed >= 2**32:
        # manual_seed initializes the Mersenne Twister from the low 32 bits only.
        state = generator.get_state()
        words = np.random.SeedSequence(seed).generate_state(_TWISTER_WORD_COUNT).astype(np.int64)
        state.view(torch.int64)[_TWISTER_OFFSET:][:_TWISTER_WORD_COUNT] = torch.from_numpy(words)
        generator.set_state(state)
    return generator
