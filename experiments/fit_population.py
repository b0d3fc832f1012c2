"""Fits jaxface/faces/population.npz, the model of strangers, to two photos each of many people."""

from typing import Any

import numpy as np
from absl import flags

from jaxface import faces, io, launch, pca

DATA = flags.DEFINE_string("data", None, "A folder of people, with two photos each.", required=True)

_RARE_PAIRS = 10  # A rate is measured only where at least this many pairs pass.


def experiment(run: launch.Run) -> dict[str, Any]:
    listed = io.read(DATA.value, decode=False).split(2)[0]
    found = faces.find(listed, progress=True)
    photo, prominent = np.unique(found.photo, return_index=True)
    x, y = found.embeddings[prominent], listed.y[photo]
    first, second = np.triu_indices(len(x), 1)
    similarities, is_same = (x @ x.T)[first, second], y[first] == y[second]
    lowest_power = np.floor(np.log10(np.sum(~is_same) / _RARE_PAIRS))
    rates = np.concatenate([[1, 0.99, 0.9, 0.7], np.geomspace(0.5, 10**-lowest_power, 40)])
    basis = pca.fit(x)
    arrays: dict[str, Any] = {
        "mean": basis.mean,
        "components": basis.components,
        "explained_variance": basis.explained_variance,
        "same_person": np.quantile(similarities[is_same], (np.arange(200) + 0.5) / 200),
        "pair_rates": rates,
        "pair_levels": np.quantile(similarities[~is_same], 1 - rates),
    }
    run.folder.mkdir(parents=True, exist_ok=True)
    np.savez(run.folder / "population.npz", **arrays)
    return {"people": len(set(y)), "photos": len(x)} | {
        name: arrays[name] for name in ("pair_rates", "pair_levels")
    }


if __name__ == "__main__":
    launch.main(experiment)
