import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from d2necks.data.headers import read_header
from d2necks.data.images import check_images, list_images, read_image
from d2necks.errors import UserError

RAMP = np.tile(np.arange(256, dtype=np.uint8), (40, 1))
COLOURS = np.random.default_rng(0).integers(4, size=(40, 60, 3), dtype=np.uint8) * 85


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("factor", [257, 256, 16, 1])
def test_16_bits_give_the_8_bit_picture(tmp_path, suffix, factor):
    for pixels in (RAMP, COLOURS):
        cv2.imwrite(tmp_path / f"a.{suffix}", pixels.astype(np.uint16) * factor)
        assert (read_image(tmp_path / f"a.{suffix}")[..., ::-1] == np.atleast_3d(pixels)).all()


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("RGBA", "png"), ("LA", "png"), ("L", "bmp"), ("CMYK", "tif")]
)
def test_other_modes_give_the_picture_in_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(COLOURS).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), np.asarray(image.convert("RGB")), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("options", [{}, {"progressive": True, "icc_profile": bytes(100_000)}])
def test_every_exif_rotation_of_a_jpeg(tmp_path, orientation, options):
    exif, file = Image.Exif(), tmp_path / "a.jpg"
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(RAMP * (np.arange(40) < 20)[:, None]).save(file, exif=exif, **options)
    with Image.open(file) as image:
        forms = {True: np.asarray(image), False: np.asarray(ImageOps.exif_transpose(image))}
    for ignore, expected in forms.items():
        assert read_header(file).size(ignore) == expected.shape
        np.testing.assert_allclose(read_image(file, ignore)[..., 0], expected, atol=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "tif"])
def test_a_file_cut_short_is_found_and_one_with_a_trailer_is_not(tmp_path, suffix):
    file = tmp_path / f"a.{suffix}"
    Image.fromarray(COLOURS).save(file)
    whole = file.read_bytes()
    for length in (0, 3, 30, len(whole) // 2, len(whole) * 9 // 10):
        file.write_bytes(whole[:length])
        assert "damaged" in str(check_images([str(file)])[0]), length
    file.write_bytes(whole + b"a phone's own data" * 20)
    assert check_images([str(file)])[0].size() == (40, 60)


def test_an_image_past_the_limits_is_refused_by_its_header(tmp_path):
    for side in (18_000, 60_000):
        fields = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
        chunk = struct.pack(">I", 13) + fields + struct.pack(">I", zlib.crc32(fields))
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
        (tmp_path / "a.jpg").write_bytes(
            b"\xff\xd8\xff\xc0\0\x11\x08" + struct.pack(">HH", side, side) + bytes(20)
        )
        (tmp_path / "a.bmp").touch()
        os.truncate(tmp_path / "a.bmp", 2**31 + 1)
        for file in tmp_path.iterdir():
            with pytest.raises(UserError, match="over 300 megapixels or 2 GiB"):
                read_image(file)


def test_pixels_with_no_range_are_refused(tmp_path):
    Image.fromarray(RAMP.astype(np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="8 or 16 bits"):
        read_image(tmp_path / "a.tif")


def test_a_link_to_a_folder_above_is_not_followed_for_ever(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/x.JPG").touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a/x.JPG"]
    (tmp_path / "/".join("d" * 40)).mkdir(parents=True)
    with pytest.raises(UserError, match="more than 32 folders deep"):
        list_images(tmp_path)
