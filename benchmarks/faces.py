"""The angle of a rotated Olivetti face (AT&T), for ten people that the model never saw."""

from pathlib import Path

import numpy as np
from common import header, parser, row, score, timed
from matplotlib.figure import Figure
from scipy import ndimage

from gaussure import GPRegressor

options = parser(__doc__)
folder = Path(__file__).resolve().parents[1] / "docs" / "images"
options.add_argument("--picture", type=Path, default=folder / "faces-embedding.png")
args = options.parse_args()
faces = np.load(args.data / "olivetti_faces.npz")
random = np.random.default_rng(0)


def patch(image, angle):
    """The middle 44 pixels lie inside the face at any angle. They are shrunk to 28."""
    turned = ndimage.rotate(image.astype(float), angle, reshape=False, order=1)
    return ndimage.zoom(turned[10:54, 10:54], 28 / 44, order=1)


which = np.repeat(np.arange(len(faces["person"])), 10)
angle = random.uniform(-45, 45, len(which))
images = np.array([patch(*pair) for pair in zip(faces["images"][which], angle, strict=True)])
person = faces["person"][which]
test = np.isin(person, random.permutation(np.unique(faces["person"]))[:10])

header("model", "RMSE, degrees", "95% coverage", "seconds")
for name, kernel, method in [
    ("RBF on pixels", "RBF(ard=False)", "Exact"),
    ("convolutional deep kernel", "Deep(RBF(), dim=2)", "Fourier(rank=40)"),
]:
    gp = GPRegressor(kernel, method, device=args.device)
    seconds, _ = timed(lambda gp=gp: gp.fit(images[~test], angle[~test], groups=person[~test]))
    rmse, _, covered = score(angle[test], *gp.predict(images[test], return_std=True))
    row(name, f"{rmse:.2f}", f"{covered:.1%}", f"{seconds:.0f}")

z, shown = gp.embed(images[test])[::3], np.radians(angle[test][::3])
figure = Figure(figsize=(6.5, 4.5), layout="constrained")
axes = figure.subplots()
style = {"pivot": "mid", "headlength": 0, "headaxislength": 0, "width": 0.004, "cmap": "viridis"}
marks = axes.quiver(*z.T, -np.sin(shown), np.cos(shown), np.degrees(shown), **style)
figure.colorbar(marks, label="true angle, degrees")
axes.set(xlabel="z₁", ylabel="z₂", title="Unseen faces, each drawn as a line at its angle")
figure.savefig(args.picture, dpi=110)
