"""Remakes the training designs that ship in the package, from each problem's recipe.

    python tools/make_rows.py

It computes the rows that the cache lacks, which takes about five minutes on two cores.
"""

import numpy as np

import engiopt_flow as ef
from engiopt_flow.cli.display import working
from engiopt_flow.datasets.local import SHIPPED, LocalDataset
from engiopt_flow.system import storage

ROWS = {"beams2d": 1024, "heatconduction2d": 361}

if __name__ == "__main__":
    SHIPPED.mkdir(exist_ok=True)
    for problem, count in ROWS.items():
        dataset = LocalDataset(ef.load_task(problem))
        with working():
            designs = dataset.designs("train", np.arange(count))
        levels = (255 * designs.clip(0, 1)).round().astype(np.uint8)
        file = SHIPPED / f"{dataset.identity}.npz"
        np.savez_compressed(file, format=storage.FORMAT, designs=levels)
