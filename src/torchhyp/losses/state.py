"""The base class of the loss Modules: checkpoints, and casts that keep their precision."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn


class LossModule(nn.Module):
    """A Module that saves its constants, and keeps at least float32 when it is cast.

    The constants are numbers, lists or tensors. They are not buffers, which `.float()` would round
    from 1e-46 to 0. ``state_dict`` has each as a tensor, under the key ``fixed_<name>``.
    """

    _constant_names: tuple[str, ...] = ()

    def _get_constants(self) -> dict[str, Any]:
        """Return the constants by name. None, a Parameter or a callable is not saved as one."""
        return {name: getattr(self, name) for name in self._constant_names}

    def _set_constants(self, constants: dict[str, Any]) -> None:
        for name, value in constants.items():
            setattr(self, name, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def convert_tensor(tensor: Tensor, min_dtype: torch.dtype = torch.float32) -> Tensor:
            converted = fn(tensor)
            if torch.promote_types(converted.dtype, min_dtype) == converted.dtype:
                return converted
            return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)

        constants = self._get_constants()
        for name, value in constants.items():
            if isinstance(value, Tensor) and _is_constant(value):
                constants[name] = convert_tensor(value, value.dtype)
        self._set_constants(constants)
        return super()._apply(convert_tensor, recurse)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, value in self._get_constants().items():
            if _is_constant(value):
                destination[f"{prefix}fixed_{name}"] = (
                    value.detach()
                    if isinstance(value, Tensor)
                    else torch.tensor(value, dtype=torch.float64, device="cpu")
                )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        constants = self._get_constants()
        tensors = [v for v in (*self.parameters(), *constants.values()) if isinstance(v, Tensor)]
        device = next((tensor.device for tensor in tensors if not tensor.is_meta), None)
        # A checkpoint of version 0.1 has no constants, and leaves the constructor's.
        saved = {
            name: state_dict.pop(key)
            for name in constants
            if (key := f"{prefix}fixed_{name}") in state_dict
        }
        if saved:
            self._load_constants(
                {n: v.to(device, copy=True) if v.ndim else v.item() for n, v in saved.items()}
            )
        for name, parameter in self.named_parameters(recurse=False):
            if isinstance(value := state_dict.get(prefix + name), Tensor):
                state_dict[prefix + name] = _promote_to_float32(value)
                if parameter.numel() == 1 and parameter.shape != value.shape:
                    # The default, a single value, takes the shape that was learned.
                    parameter.data, parameter.grad = parameter.new_zeros(value.shape), None
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _load_constants(self, saved: dict[str, Any]) -> None:
        current = self._get_constants()
        learned = {n: v for n, v in current.items() if isinstance(v, nn.Parameter | nn.Module)}
        self._set_constants(current | saved | learned)


def _promote_to_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _is_constant(value: Any) -> bool:
    return not (value is None or callable(value) or isinstance(value, nn.Parameter))
