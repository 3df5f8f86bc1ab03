"""Seed points for a scene that has none.

Each seed lies on a random ray of a photo, at the depth where the photos taken nearest to it agree
best with its colour. Where they cannot tell, that depth is as good as random.
"""

import numpy as np

from splattrain.camera import Camera, shrunk
from splattrain.scene import extent
from splattrain.scene.model import Points
from splattrain.scene.store import ImageStore, reduced

_PHOTOS, _NEIGHBOURS, _DEPTHS, _SIDE = 64, 8, 48, 96


def _thumbnail(store: ImageStore, index: int) -> tuple[Camera, np.ndarray, np.ndarray]:
    """A small copy's camera, its `[H, W, 3]` colours, and where it shows the scene."""
    camera = store.views[index].camera
    size = shrunk(camera.width, camera.height, max(1, min(camera.width, camera.height) / _SIDE))
    photo = reduced(store.photo(index), *size)
    solid = np.ones(size[::-1], bool)
    for plane, least in ((photo.alpha, 128), (photo.keep, 1)):
        solid &= True if plane is None else plane.cpu().numpy() >= least
    return camera.resized(*size), photo.pixels.permute(1, 2, 0).cpu().numpy().astype(np.float32), solid


def seed_points(store: ImageStore, count: int, random: np.random.Generator, known=None) -> Points:
    from splattrain.training.schedule import X
    from scipy.spatial import KDTree

    over = X.get("over", 1)
    count *= over
    distance = extent.focus_distance([view.camera for view in store.views])
    thumbnails = [_thumbnail(store, index) for index in extent.spaced(len(store.views), _PHOTOS)]
    places = np.array([camera.position for camera, _, _ in thumbnails])
    axes = np.array([camera.rotation[2] for camera, _, _ in thumbnails])
    each, positions, colours = -(-count // len(thumbnails)), [], []
    for index, (camera, pixels, solid) in enumerate(thumbnails):
        y, x = np.divmod(random.choice(np.flatnonzero(solid) if solid.any() else solid.size, each), camera.width)
        u, v = x + random.random(each), y + random.random(each)
        rays = np.stack([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones(each)], 1) @ camera.rotation
        depths = distance * 0.4 * 10 ** ((np.arange(_DEPTHS) + random.random((each, 1))) / _DEPTHS)
        gap = np.ones(each)
        if X.get("guide") and len(known):
            pu, pv, pz, pin = extent.project(camera, known[extent.spaced(len(known), 20000)])
            if pin.sum() > 8:
                dd, ii = KDTree(np.stack([pu[pin], pv[pin]], 1)).query(np.stack([u, v], 1), 8)
                lo, hi = X["guide"]
                gap = dd.mean(1)
                depths = (
                    np.median(pz[pin][ii], axis=1)[:, None]
                    * lo
                    * (hi / lo) ** ((np.arange(_DEPTHS) + random.random((each, 1))) / _DEPTHS)
                )
        candidates = camera.position + depths[..., None] * rays[:, None]
        apart = np.linalg.norm(places - camera.position, axis=1) / distance + np.linalg.norm(axes - axes[index], axis=1)
        cost = random.random(depths.shape)
        for other in np.argsort(apart)[1 : 1 + 2 * _NEIGHBOURS : 2 if len(apart) > 2 * _NEIGHBOURS else 1]:
            seen_by, theirs, _ = thumbnails[other]
            u, v, _, inside = extent.project(seen_by, candidates.reshape(-1, 3))
            found = theirs[np.where(inside, v, 0).astype(int), np.where(inside, u, 0).astype(int)]
            mismatch = np.abs(found.reshape(each, _DEPTHS, 3) - pixels[y, x, None]).sum(-1)
            cost += np.where(inside.reshape(depths.shape), np.minimum(mismatch, 90), 50)
        merit = (
            gap ** X.get("gap", 0)
            / cost.min(1) ** X.get("conf", 0)
            / random.exponential(size=each) ** X.get("noise", 1)
        )
        best = np.argsort(-merit)[: each // over]
        positions.append(candidates[np.arange(each), cost.argmin(1)][best])
        colours.append(pixels[y, x].astype(np.uint8)[best])
    return Points(np.concatenate(positions), np.concatenate(colours))
