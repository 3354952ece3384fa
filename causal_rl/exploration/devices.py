"""The check on a learner's ``device=``. Importing this loads torch."""

import torch

from causal_rl.errors import QueryError


def as_device(device: str | torch.device) -> torch.device:
    try:
        torch.zeros(1, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0][:160]
        raise QueryError(
            f'The device {device!r} cannot be used here ({cause}). Use "cpu", or a build of torch that supports it.'
        ) from None
    return torch.device(device)
