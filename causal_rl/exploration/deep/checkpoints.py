"""A deep run on disk, whole enough to go on bit for bit."""

import hashlib
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from causal_rl.errors import FileError
from causal_rl.exploration import loop
from causal_rl.exploration.deep.interface import Interface
from causal_rl.exploration.deep.learner import Learner
from causal_rl.exploration.deep.runs import HISTORY, Run
from causal_rl.exploration.deep.settings import Settings
from causal_rl.exploration.deep.strategies import Intent
from causal_rl.storage import Format

FORMAT = Format("ensemble", 1)
_LEARNER = ("calibrated", "updates", "reward_scale", "typical_spread")
_RUN = ("number", "targeting", "actions")


def save(run: Run, folder: str | Path) -> None:
    learner, replay = run.learner, run.learner.replay
    learner.require_finite()
    about = {
        "settings": asdict(learner.settings),
        "interface": asdict(learner.interface),
        "encoder": learner.networks.encoder_name,
        "seed": run.seed,
        "random": learner.random.bit_generator.state,
        "replay": {"offline": replay.offline, "added": replay.added},
        "learner": {name: getattr(learner, name) for name in _LEARNER},
        "run": {name: getattr(run, name) for name in _RUN},
        "episode": run.episode._replace(observation=None)._asdict(),
        "intent": asdict(run.explorer.intent),
    }
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in learner.tensors().items()}
    arrays |= _columns("replay", replay.filled) | _columns("history", np.array(run.history, HISTORY))
    FORMAT.save(folder, about, arrays | ({} if run.episode.over else {"observation": run.episode.observation}))
    run.saves.add(_digest(folder))


def load(folder: str | Path, encoder: torch.nn.Module | None, device: torch.device) -> Run:
    with FORMAT.reading(folder) as (about, arrays):
        if (own := about["encoder"] == "own") != (encoder is not None):
            advice = "its own encoder. Pass one of the same form" if own else "no encoder of its own. Leave it out"
            raise FileError(f"The run in {folder} had {advice} as `encoder=`.")
        interface, settings, seed = Interface(**about["interface"]), Settings(**about["settings"]), about["seed"]
        encoder = encoder if own else about["encoder"]
        learner = Learner(interface, settings, encoder, seed, device, about["replay"]["offline"])
        learner.random.bit_generator.state, learner.replay.added = about["random"], about["replay"]["added"]
        run = Run(learner, seed)
        vars(learner).update({name: about["learner"][name] for name in _LEARNER})
        vars(run).update({name: about["run"][name] for name in _RUN})
        run.explorer.intent, run.episode = Intent(**about["intent"]), loop.Episode(**about["episode"])
        if not run.episode.over:
            run.episode = run.episode._replace(observation=arrays.pop("observation"))
        history, tensors = np.zeros(len(arrays["history.steps"]), HISTORY), learner.tensors()
        columns = _columns("replay", learner.replay.filled) | _columns("history", history)
        wanted, found = (
            {name: tuple(item.shape) for name, item in part.items()} for part in (tensors | columns, arrays)
        )
        if unlike := sorted(dict(wanted.items() ^ found.items())):
            advice = "Pass an encoder of the same form as the run's" if own else "Save it again"
            raise FileError(f"`{unlike[0]}` in {folder} does not fit the run's networks and buffer. {advice}.")
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(arrays[name]))
        for name, column in columns.items():
            column[...] = arrays[name]
        run.history, run.saves = history.tolist(), {_digest(folder)}
        return run


def require_unused(folder: str | Path, own: Collection[str] = ()) -> None:
    """Refuse a folder that holds a run, unless it is one of the asking run's ``own`` saves."""
    if _header(folder).exists() and _digest(folder) not in own:
        raise FileError(
            f"{folder} holds a run already, which this one neither saved nor was loaded from. Go on with it by "
            "`DeepExploration.load`, or pick another folder."
        )


def _header(folder: str | Path) -> Path:
    return Path(folder, f"{FORMAT.name}.json")


def _digest(folder: str | Path) -> str:
    """Tells one save from another, since the header names the arrays by their content."""
    return hashlib.sha256(_header(folder).read_bytes()).hexdigest()


def _columns(prefix: str, records: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": records[name] for name in records.dtype.names or ()}
