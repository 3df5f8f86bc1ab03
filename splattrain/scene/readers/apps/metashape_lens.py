"""The lens of a sensor in Metashape's XML, by the camera models in the appendix of its manual."""

from dataclasses import replace
from xml.etree.ElementTree import Element

from splattrain.scene.lenses import EQUISOLID, Lens
from splattrain.scene.readers.apps.common import Size, brown_lens, panorama_lens, unknown_lens

_FISHEYE = ("fisheye", "equidistant_fisheye", "equisolid_fisheye")


def stated_size(sensor: Element) -> Size:
    """Zeros if there is none."""
    for resolution in sensor.iter("resolution"):  # the sensor's own, then those of its calibrations
        if resolution.get("width") and resolution.get("height"):
            return int(resolution.get("width", 0)), int(resolution.get("height", 0))
    return 0, 0


def sensor_lens(sensor: Element, size: Size) -> Lens:
    calibrations = sensor.findall("calibration[@class='adjusted']") or sensor.findall("calibration")
    kind = sensor.get("type") or (calibrations[0].get("type") if calibrations else None) or "frame"
    if kind == "spherical":
        return panorama_lens(size)
    if kind not in ("frame", *_FISHEYE):
        raise unknown_lens(kind)
    if not calibrations:
        raise ValueError(f"sensor {sensor.get('id')} has no calibration")

    def term(name: str) -> float:
        return float(calibrations[0].findtext(name) or 0)

    if term("fx"):  # PhotoScan's older form, which is OpenCV's
        focal = (term("fx"), term("fy"))
        centre = (term("cx"), term("cy"))
        tangential = (term("p1"), term("p2"))
        skew = term("skew")
    else:
        focal = (term("f") + term("b1"), term("f"))
        centre = (size[0] / 2 + term("cx"), size[1] / 2 + term("cy"))
        tangential = (term("p2"), term("p1"))
        skew = term("b2")
    radial = [term(name) for name in ("k1", "k2", "k3", "k4")]
    lens = brown_lens(size, focal, centre, radial, tangential, is_fisheye=kind in _FISHEYE)
    lens = lens.with_terms(shear=skew / focal[0], t1=term("p3"), t2=term("p4"))
    return replace(lens, model=EQUISOLID) if kind == "equisolid_fisheye" else lens
