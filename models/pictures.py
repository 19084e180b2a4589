"""Write 30 seeded pictures of coloured patches to a folder: python pictures.py FOLDER."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
random = np.random.default_rng(0)
for number in range(30):
    patches = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
    patches.resize((64, 64)).save(folder / f"{number}.png")
