"""Which frames are taken from a video, and what they look like."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter

from splattrain.sfm.frames import pick_frames, picked_frames
from splattrain.sfm.video import video_tracks
from tests.support.room import NOISE, write_video

pytestmark = pytest.mark.slow

PATCHES = np.array([[200, 60, 50], [60, 170, 80], [50, 80, 190], [128, 128, 128], [230, 200, 160], [40, 40, 40]])
PATCH_SIDE = 32
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])  # BT.2087
BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593])
WHITE_NITS = 203  # BT.2408


def picked(path, most=10):
    (track,) = video_tracks(path)
    return [shown.picture for shown in picked_frames(track, pick_frames(track, most, lambda *_: None))]


def test_sharp_and_well_spaced_frames_are_picked(tmp_path):
    texture = Image.fromarray((128 + 600 * np.hstack(list(NOISE[::12]))).clip(0, 255).astype(np.uint8)).convert("RGB")
    shifts = [0] * 60 + list(range(0, 240, 2))  # the camera rests, then pans
    pictures = [
        texture.crop((x, 0, x + 128, 96)).filter(ImageFilter.GaussianBlur(1.5 * (i % 3 > 0)))
        for i, x in enumerate(shifts)
    ]
    write_video(tmp_path / "a.mp4", pictures)
    which = [
        int(np.argmin([np.abs(np.asarray(frame, int) - each).mean() for each in pictures]))
        for frame in picked(tmp_path / "a.mp4")
    ]
    assert len(which) == 10 and all(index % 3 == 0 for index in which)
    assert sum(index < 60 for index in which) <= 2 and np.diff([shifts[index] for index in which]).max() < 55


def pq(nits):
    """BT.2100, table 4."""
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 + 32 * 2413 * power) / (4096 + 32 * 2392 * power)) ** (2523 / 32)


def hlg(nits):
    """BT.2100, table 5, for a display of 1,000 nits."""
    shown = nits / 1000
    scene = shown * (shown @ BT2020_LUMA)[:, None] ** (-0.2 / 1.2)
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


def encode(path, frames, options=None, **tags):
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 30, options={"crf": "4"} | (options or {}))
        stream.width, stream.height, stream.pix_fmt = frames[0].width, frames[0].height, frames[0].format.name
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for frame in frames:
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


@pytest.mark.parametrize(("curve", "transfer"), [(pq, 16), (hlg, 18)])
def test_hdr_gives_the_colours_that_were_filmed(tmp_path, curve, transfer):
    linear = ((PATCHES / 255 + 0.055) / 1.055) ** 2.4
    signal = curve(WHITE_NITS * linear @ BT709_TO_BT2020.T)
    luma = signal @ BT2020_LUMA
    codes = [64 + 876 * luma, 512 + 896 * (signal[:, 2] - luma) / 1.8814, 512 + 896 * (signal[:, 0] - luma) / 1.4746]
    frame = av.VideoFrame(len(PATCHES) * PATCH_SIDE, PATCH_SIDE, "yuv444p10le")
    for plane, values in zip(frame.planes, codes, strict=True):
        plane.update(np.tile(values.round().astype("<u2").repeat(PATCH_SIDE), (PATCH_SIDE, 1)))
    encode(tmp_path / "a.mp4", [frame], color_trc=transfer, color_primaries=9, colorspace=9, color_range=1)
    (shown,) = picked(tmp_path / "a.mp4")
    middles = np.asarray(shown)[PATCH_SIDE // 2, PATCH_SIDE // 2 :: PATCH_SIDE]
    errors = np.abs(middles - PATCHES.astype(int))
    assert errors.mean() < 5 and errors.max() < 15, "FFmpeg's gamut mapping moves strong colours a little"


def grey_frame(grey):
    return av.VideoFrame.from_ndarray(np.dstack([grey.astype(np.uint8)] * 3), "rgb24").reformat(format="yuv420p")


def test_interlaced_frames_have_no_combs(tmp_path):
    def bar_at(field):
        return np.tile(255 * (abs(np.arange(192) - 12 - 12 * field) < 8), (64, 1))

    is_top = np.arange(64)[:, None] % 2 == 0
    frames = [grey_frame(np.where(is_top, bar_at(2 * index), bar_at(2 * index + 1))) for index in range(6)]
    encode(tmp_path / "a.mp4", frames, {"flags": "+ildct+ilme", "x264-params": "tff=1"})
    shown = picked(tmp_path / "a.mp4")
    assert len(shown) >= 3
    for picture in shown:
        assert np.abs(np.diff(np.asarray(picture, int), axis=0)).mean() < 2  # with the combs it is 30


@pytest.mark.parametrize(("aspect", "size"), [(Fraction(4, 3), (128, 72)), (Fraction(3, 4), (96, 96))])
def test_a_disc_is_round_whatever_the_shape_of_the_pixels(tmp_path, aspect, size):
    rows, columns = np.indices((72, 96))
    disc = 255 * (np.hypot((columns - 48) * float(aspect), rows - 36) < 24)
    encode(tmp_path / "a.mp4", [grey_frame(disc)], sample_aspect_ratio=aspect)
    (shown,) = picked(tmp_path / "a.mp4")
    is_lit = np.asarray(shown.convert("L")) > 127
    assert shown.size == size and abs(is_lit.any(0).sum() - is_lit.any(1).sum()) <= 2
