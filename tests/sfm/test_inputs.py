"""What `prepare` takes from its sources: which photos, which cameras, and a drone's positions."""

import math
import os
import shutil

import av
import numpy as np
import pycolmap
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from splattrain.scene.gps import read_fix
from splattrain.scene.photos.photo_files import read_header
from splattrain.sfm.cameras import find_cameras
from splattrain.sfm.gather import gather
from splattrain.sfm.lens import Lens
from splattrain.sfm.masks import write_masks
from splattrain.sfm.request import Reporter, Request
from splattrain.sfm.steps import Colmap
from splattrain.sfm.subtitles import read_position
from tests.support import room
from tests.support.in_process import fail
from tests.support.scenes import picture, save

Tag = ExifTags.Base
PHOTO = room.pinhole(np.zeros(3), 0, 96, 64)


def gathered(tmp_path, source, **options):
    said = []
    photos = gather(Request([source], **options), tmp_path / "out", Reporter(said.append, said.append, lambda *_: None))
    return photos, "\n".join(said)


def test_photos_outside_images_are_said_to_be_left_out(tmp_path):
    for name in ("1.jpg", "day 2/2.jpg", "images/3.jpg", "images_2/3.jpg", "masks/3.png"):
        save(tmp_path / "trip" / name, PHOTO)
    photos, said = gathered(tmp_path, tmp_path / "trip")
    assert [photo.name for photo in photos] == ["3.jpg"]
    assert all(text in said for text in ("Left out 2 photos", "1.jpg, day 2/2.jpg", "images_2", "masks"))


def test_each_folder_brings_its_own_masks(tmp_path):
    sources = [tmp_path / "a", tmp_path / "b"]
    for rows, source in enumerate(sources, 1):
        save(source / "images/1.jpg", PHOTO)
        save(source / "masks/1.png", np.tile(np.arange(64)[:, None] < rows, (1, 96)))
    report = Reporter(print, pytest.fail, lambda *_: None)
    photos = gather(Request(sources), tmp_path / "images", report)
    write_masks(Request(sources), dict.fromkeys(photos, Lens("perspective")), tmp_path / "masks", report)
    assert [np.count_nonzero(picture(tmp_path / f"masks/{name}/1.jpg.png")) for name in "ab"] == [96, 192]


def test_a_zip_is_unpacked_and_named(tmp_path):
    for name in ("1.jpg", "b/2.jpg"):
        save(tmp_path / "wrapper/trip" / name, PHOTO)
    shutil.make_archive(tmp_path / "photos", "zip", tmp_path, "wrapper")
    fail(
        "prepare",
        "photos.zip",
        "-o",
        "out",
        cwd=tmp_path,
        says=[os.path.join("photos.zip", "wrapper", "trip"), "gives 2 usable photos"],
    )


def exif_with(details):
    exif = Image.Exif()
    exif[Tag.Make] = exif[Tag.Model] = "Example"
    exif[ExifTags.IFD.Exif] = {Tag.FocalLength: IFDRational(4)} | details
    return exif


def test_each_zoom_is_a_camera_and_starts_at_its_focal_length(tmp_path):
    """The lens is 48 pixels long, at 48x32. That is 36 mm on film, or 4 mm at 12 pixels a millimetre."""
    sensor = {Tag.FocalPlaneResolutionUnit: 3, Tag.ExifImageWidth: 96, Tag.ExifImageHeight: 64}
    sensor |= {Tag.FocalPlaneXResolution: IFDRational(240), Tag.FocalPlaneYResolution: IFDRational(240)}
    cases = {
        "plain": (48, PHOTO, {Tag.FocalLengthIn35mmFilm: 36, Tag.DigitalZoomRatio: 0.0}),
        "zoom counted in": (72, PHOTO, {Tag.FocalLengthIn35mmFilm: 54, Tag.DigitalZoomRatio: 1.5}),
        "zoom left out": (96, PHOTO, {Tag.FocalLengthIn35mmFilm: 36, Tag.DigitalZoomRatio: 2.0}),
        "shrunk here": (48, PHOTO, sensor),
        "shrunk before, and zoomed": (144, PHOTO[::2, ::2], sensor | {Tag.DigitalZoomRatio: 3.0}),
    }
    for name, (_, pixels, details) in cases.items():
        save(tmp_path / f"photos/{name}.jpg", pixels, exif=exif_with(details))
    report = Reporter(print, print, lambda *_: None)
    photos = gather(Request([tmp_path / "photos"], max_size=48), tmp_path / "images", report)
    colmap = Colmap(find_cameras(photos, tmp_path / "images", "perspective", report), tmp_path, report.progress)
    colmap.extract({photo.name for photo in photos}, strength=0)
    colmap.describe_cameras()
    with pycolmap.Database.open(colmap.database) as database:
        found = {
            each.name[:-4]: database.read_camera(each.camera_id).focal_length for each in database.read_all_images()
        }
    assert found == pytest.approx({name: focal for name, (focal, _, _) in cases.items()}, rel=0.01)


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("[iso: 100] [latitude: -33.5] [longitude: 151.25] [rel_alt: 60.0 abs_alt: 120.5]", (-33.5, 151.25, 120.5)),
        ("[latitude : 41.5] [longtitude : 2.25] [altitude: -3.0]", (41.5, 2.25, -3)),
        ("F/2.8, ISO 100, GPS (8.25, 47.5, 18), D 5.00m, H 60.00m, H.S 7.00m/s", (47.5, 8.25, 60)),
        ("RTK (120.25, 30.5, 28), HOME (120.0, 30.0, 103.55m), D 75.36m, H 76.5m", (30.5, 120.25, 76.5)),
        ("HOME(8.0,47.0) 2017.8.5 14:11:51\nGPS(8.25,47.5,16) Hb:1.5 Hs:1.9", (47.5, 8.25, 1.5)),
        ("GPS(36.5,-6.25,0.0M) BAROMETER:0.5M", (36.5, -6.25, 0.5)),
        ("GPS(39.5,116.25,69.8)", (39.5, 116.25, math.nan)),
        ("[latitude: 0.000000] [longitude: 0.000000] [altitude: 0.0]", None),
        ("GPS (n/a, n/a, 0), H 1.0m", None),
        ("Turn left at the church", None),
    ],
)
def test_each_drones_subtitles(text, right):
    np.testing.assert_equal(read_position(text), right)


def write_flight(folder, encoding="utf-8", newline="\n"):
    """Four seconds of video, in which each frame's brightness is its number. The first second has no lock."""
    room.write_video(folder / "a.mp4", [Image.new("RGB", (32, 32), (2 * index,) * 3) for index in range(120)], crf=0)
    cues = [
        f"{second + 1}\n00:00:0{second},000 --> 00:00:0{second + 1},000\n"
        f'<font size="28">[latitude: {-second / 100}] [longitude: {second / 50}] [abs_alt: {second - 2}] </font>\n'
        for second in range(5)
    ]
    (folder / "a.SRT").write_text("\n".join(cues), encoding, newline=newline)


def move_subtitles_inside(folder):
    with av.open(folder / "a.mp4") as video, av.open(folder / "a.SRT") as text, av.open(folder / "b.mkv", "w") as both:
        streams = [both.add_stream_from_template(each.streams[0]) for each in (video, text)]
        for source, stream in zip((video, text), streams, strict=True):
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    both.mux(packet)
    return folder / "b.mkv"


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16", "track"])
def test_each_frame_gets_the_position_at_its_time(tmp_path, form):
    write_flight(tmp_path) if form == "track" else write_flight(tmp_path, form, "\r\n")
    photos, said = gathered(tmp_path, move_subtitles_inside(tmp_path) if form == "track" else tmp_path / "a.mp4")
    assert len(photos) > 20 and "GPS is taken from" in said
    for photo in photos:
        with Image.open(path := tmp_path / "out" / photo.name) as image:
            seconds = np.mean(image) / 2 / 30
        if seconds < 0.95:
            assert read_fix(path) is None
        elif seconds > 1.05:
            assert np.divide(read_fix(path), (-0.01, 0.02, 1)) == pytest.approx(
                [seconds, seconds, seconds - 2], abs=0.04
            )


@pytest.mark.parametrize("text", ["", "1\n00:00:00,000 --> 00:00:01,000\nHello\n"])
def test_subtitles_without_positions_are_named_and_end_nothing(tmp_path, text):
    write_flight(tmp_path)
    (tmp_path / "a.SRT").write_text(text)
    photos, said = gathered(tmp_path, tmp_path / "a.mp4")
    assert photos and "a.SRT" in said and "GPS is taken from" not in said


@pytest.mark.parametrize(("turn", "size", "direction"), [(0, (96, 64), "down"), (-90, (64, 96), "across")])
def test_a_frame_tells_which_way_it_was_read(tmp_path, turn, size, direction):
    with av.open(tmp_path / "a.mp4", "w") as video:
        stream = video.add_stream("libx264", 30, width=96, height=64)
        stream.set_display_rotation(turn)
        for _ in range(4):
            video.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (96, 64)))))
        video.mux(stream.encode())
    photos, _ = gathered(tmp_path, tmp_path / "a.mp4")
    header = read_header(tmp_path / "out" / photos[0].name)
    assert (header.width, header.height) == size and header.provenance.is_video_frame(size)
    assert header.provenance.readout_direction(size) == direction
