"""From a photo's embedded colour profile to sRGB, which every viewer of splats assumes."""

import io
from functools import lru_cache

from PIL import Image, ImageCms

from splattrain.scene.photos.photo_files import eight_bit

_TRANSFORMS_KEPT = 8


@lru_cache(_TRANSFORMS_KEPT)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or of another mode, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGBA" if mode == "RGBA" else "RGB"
        )
    except (OSError, ImageCms.PyCMSError):
        return None


def _transform_of(image: Image.Image, mode: str) -> ImageCms.ImageCmsTransform | None:
    profile = image.info.get("icc_profile")
    return _transform(profile, mode) if profile and isinstance(profile, bytes) else None


def is_srgb(image: Image.Image) -> bool:
    return _transform_of(image, image.mode) is None


def in_srgb(image: Image.Image) -> Image.Image:
    """8-bit RGB, or RGBA if some pixel is not opaque."""
    is_own_mode = image.mode in ("CMYK", "L") and "transparency" not in image.info  # their profiles are not RGB ones
    pixels = image if is_own_mode else eight_bit(image)
    transform = _transform_of(image, pixels.mode)
    return transform.apply(pixels) if transform else eight_bit(pixels)
