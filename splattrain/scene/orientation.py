"""EXIF orientations: reading one, applying it, and choosing the one under which a photo fits its camera."""

from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from splattrain.support.errors import SplatTrainError

Size = tuple[int, int]  # width and height

UPRIGHT = 1
_ORIENTATIONS = range(1, 9)
_SIDEWAYS = (5, 6, 7, 8)
_REVERSE_X = (2, 3, 6, 7)  # after any swap of the axes
_REVERSE_Y = (3, 4, 7, 8)
_INVERSES = {6: 8, 8: 6}  # every other orientation is its own inverse
_CLOCKWISE_TURNS = {6: 1, 3: 2, 8: 3}  # the quarter turns of those that do not mirror
_PATCH_SIDES = (14, 16)  # a network's input is a whole number of patches
_LARGEST_NETWORK_SIDE = 1036
_MOST_ROUNDING = 0.06  # of a side


class WrongShapeError(SplatTrainError):
    """A photo does not have the shape that its camera states."""


def exif_tag(image: Image.Image, tag: int) -> object:
    """None if it is missing or damaged."""
    if image.format == "PNG" and "exif" not in image.info:
        return None  # it would be decoded whole just to look for a tag at its end
    try:
        return image.getexif().get(tag)
    except Exception:  # Pillow's plugins raise all kinds
        return None


def exif_orientation(image: Image.Image) -> int:
    tag = exif_tag(image, ExifTags.Base.Orientation)
    return tag if isinstance(tag, int) and tag in _ORIENTATIONS else UPRIGHT


def orientation_applied_by_pillow(image: Image.Image) -> int:
    """Pillow orients a TIFF file of its own accord. Ask before the image is loaded, which removes the tag."""
    return exif_orientation(image) if image.format == "TIFF" else UPRIGHT


def is_sideways(orientation: int) -> bool:
    """Whether it swaps width and height."""
    return orientation in _SIDEWAYS


def turns_left_undone(tagged: int, applied: int, policy: str) -> int:
    """The clockwise quarter turns that the tag asks for, where the pixels stay as stored to fit their pose."""
    return _CLOCKWISE_TURNS.get(tagged, 0) if applied == UPRIGHT and policy != "ignore" else 0


def oriented_size(size: Size, orientation: int) -> Size:
    return size[::-1] if is_sideways(orientation) else size


def oriented(image: Image.Image, orientation: int) -> Image.Image:
    """The pixels as a viewer would show them under this orientation, whatever the image's own tag says."""
    if orientation == UPRIGHT:
        return image
    tagged = image.copy()
    tagged.info.clear()
    tagged.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(tagged, in_place=True)
    return tagged


def oriented_point(point: tuple[float, float], orientation: int) -> tuple[float, float]:
    """Where a point goes under that orientation, as shares of the width and the height."""
    x, y = point[::-1] if is_sideways(orientation) else point
    return 1 - x if orientation in _REVERSE_X else x, 1 - y if orientation in _REVERSE_Y else y


def inverse_orientation(orientation: int) -> int:
    return _INVERSES.get(orientation, orientation)


def with_orientation_undone(image: Image.Image, orientation: int) -> Image.Image:
    return oriented(image, inverse_orientation(orientation))


def same_shape(a: Size, b: Size) -> bool:
    """Whether one size is the other scaled, give or take a pixel of rounding in the smaller."""
    small, large = sorted((a, b), key=lambda size: size[0] * size[1])
    small_width, small_height = small
    large_width, large_height = large
    return abs(small_width * large_height - small_height * large_width) <= large_width + large_height


def _is_rounded_from(stated: Size, photo: Size) -> bool:
    """Whether a network such as VGGT would resize the photo to this size, to whole patches."""
    if max(stated) > _LARGEST_NETWORK_SIDE or set(stated) & set(photo):
        return False
    stretch = stated[0] / stated[1] * photo[1] / photo[0]
    return any(
        stated[0] % patch == stated[1] % patch == 0 and abs(stretch - 1) < min(_MOST_ROUNDING, patch / min(stated))
        for patch in _PATCH_SIDES
    )


def fitting_orientation(stored: Size, tagged: int, stated: Size, policy: str) -> int | None:
    """The orientation under which a photo's `stored` size fits its camera's `stated` one, if `policy` allows any."""
    allowed = {"auto": (UPRIGHT, tagged), "apply": (tagged,), "ignore": (UPRIGHT,)}
    for orientation in allowed[policy]:
        size = oriented_size(stored, orientation)
        if same_shape(size, stated) or _is_rounded_from(stated, size):
            return orientation
    return None


def choose_orientation(path: Path, stored: Size, tagged: int, stated: Size, policy: str) -> int:
    """As `fitting_orientation`, for a photo of a model. Poses refer to the stored pixels."""
    orientation = fitting_orientation(stored, tagged, stated, policy)
    if orientation is not None:
        return orientation
    sizes = f"{path} is {stored[0]}x{stored[1]}, but its camera is {stated[0]}x{stated[1]}"
    if same_shape(stored[::-1], stated) or same_shape(stored, stated):
        raise WrongShapeError(
            f"{sizes}, and no EXIF orientation that --exif {policy} allows makes it fit. "
            "Use the photos that the poses were computed from."
        )
    raise WrongShapeError(
        f"{sizes}: it was cropped, or belongs to another model. "
        "Give --images the folder that the poses were computed from."
    )
