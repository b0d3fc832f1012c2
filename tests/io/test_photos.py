"""Photos and folders as people really have them."""

import hashlib
import re
import struct
import unicodedata
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from jaxface import io
from jaxface.io import decoding

# Smooth, so that lossy formats keep it, and unlike any of its own flips.
PICTURE = np.add.outer(np.linspace(0, 150, 48), np.linspace(0, 100, 32)).astype(np.uint8)


def save(path, pixels=PICTURE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def assert_picture(path, loss=0):
    np.testing.assert_allclose(io.read_image(path).astype(int), PICTURE, atol=loss)


@pytest.fixture
def people(tmp_path):
    for person in ("s1", "s2", "s10"):
        for photo in (1, 2, 10):
            save(tmp_path / person / f"{photo}.pgm", PICTURE // photo)
    return tmp_path


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "heic"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    list(enumerate([PICTURE, PICTURE[:, ::-1], PICTURE[::-1, ::-1], PICTURE[::-1], PICTURE.T,
                    PICTURE.T[::-1], PICTURE.T[::-1, ::-1], PICTURE.T[:, ::-1]], start=1)),
)  # fmt: skip
def test_every_orientation_comes_out_upright(tmp_path, orientation, stored, suffix):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(
        tmp_path / "ann" / f"a.{suffix}",
        np.ascontiguousarray(stored),
        exif=exif.tobytes(),
        **({} if suffix == "tif" else {"quality": 98}),
    )
    assert_picture(path, loss=4)
    np.testing.assert_allclose(io.read_folder(tmp_path).x[0].astype(int), PICTURE, atol=4)


def test_one_picture_in_many_encodings(tmp_path):
    assert_picture(save(tmp_path / "deep.png", PICTURE.astype(np.uint16) * 257))
    (path := tmp_path / "ten.pgm").write_bytes(
        b"P5 32 48 1023\n" + np.rint(PICTURE * (1023 / 255)).astype(">u2").tobytes()
    )
    assert_picture(path)
    (path := tmp_path / "plain.pgm").write_text(
        "P2\n# by hand\n32 48\n255\n" + " ".join(map(str, PICTURE.ravel()))
    )
    assert_picture(path)
    assert_picture(save(tmp_path / "float.tif", PICTURE / np.float32(255)))
    for name, mode, loss in [
        ("a.gif", "P", 0),
        ("a.jpg", "CMYK", 4),
        ("a.bmp", "RGB", 0),
        ("a.webp", "RGB", 6),
    ]:
        Image.fromarray(PICTURE).convert(mode).save(tmp_path / name)
        assert_picture(tmp_path / name, loss)


def test_what_lies_under_transparent_pixels_does_not_matter(tmp_path):
    alpha = np.where(PICTURE > 100, 255, 0).astype(np.uint8)
    paths = [
        save(tmp_path / f"{v}.png", np.dstack([np.where(alpha, PICTURE, v), alpha]))
        for v in (0, 200)
    ]
    np.testing.assert_array_equal(*(io.read_image(path, (24, 16)) for path in paths))


def test_other_proportions_are_cropped_and_not_stretched(tmp_path):
    wide = np.pad(PICTURE, ((0, 0), (20, 20))).repeat(2, axis=0).repeat(2, axis=1)
    fitted = io.read_image(save(tmp_path / "wide.png", wide), PICTURE.shape)
    np.testing.assert_allclose(fitted[:, 2:-2].astype(int), PICTURE[:, 2:-2], atol=2)


def test_natural_order_and_clutter(people):
    clean = io.read(people)
    assert clean.names == ("s1", "s2", "s10") and clean.y.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [source.rpartition("/")[2] for source in clean.sources[:3]] == [
        "1.pgm",
        "2.pgm",
        "10.pgm",
    ]
    for name in [
        ".DS_Store",
        "s1/Thumbs.db",
        "s1/._a.jpg",
        "README",
        "s2/notes.txt",
        "s2/1.pgm.xmp",
        "s2/1.THM",
        "s2/1.CR2",
    ]:
        (people / name).write_bytes(
            b"P1 is Ann" if "." not in name[1:] or "txt" in name else b"<x/>"
        )
    save(people / "__MACOSX/s1/a.png"), save(people / "s1/.ipynb_checkpoints/a.png")
    (people / "empty").mkdir(), (people / "s1/loop").symlink_to(people)
    cluttered = io.read(people)
    assert (cluttered.names, cluttered.sources) == (clean.names, clean.sources)
    assert "1.CR2" in cluttered.notes[0] and "empty" in cluttered.notes[1]


def test_files_are_read_by_content(tmp_path):
    for name in ("A.JPG", "b.jpg", "c.happy", "d"):
        save(tmp_path / "ann" / name, format="PNG")
    np.testing.assert_array_equal(io.read(tmp_path).x, [PICTURE] * 4)


def test_damaged_photos_are_all_named_or_skipped(people):
    whole = save(people / "s1/cut.jpg").read_bytes()
    damaged = {
        "s1/cut.jpg": whole[:-40],
        "s2/empty.png": b"",
        "s2/subject.sad": b"",
        "s10/x.happy": b"GIF8",
    }
    for name, content in damaged.items():
        (people / name).write_bytes(content)
    with pytest.raises(ValueError, match="--skip_unreadable") as error:
        io.read(people)
    assert all(name in str(error.value) for name in damaged)
    data = io.read(people, skip_unreadable=True)
    assert (len(data.x), len(data.skipped)) == (9, 4)


def test_huge_photo_is_refused_from_its_header(tmp_path):
    (path := tmp_path / "huge.pgm").write_bytes(b"P5 12000 12000 255\n")
    with pytest.raises(ValueError, match=f"limit of {decoding.MAX_PIXELS:,}"):
        io.read_image(path)


def test_flat_folder_needs_a_pattern(tmp_path):
    for name in (
        "Ann_Lee_0001.ppm",
        "Ann_Lee_0002.ppm",
        unicodedata.normalize("NFD", "José_0001.ppm"),
    ):
        save(tmp_path / name)
    with pytest.raises(ValueError, match="--label_pattern"):
        io.read(tmp_path)
    assert io.read(tmp_path, label_pattern=r"^(.*)_\d+").labels.tolist() == [
        "Ann_Lee",
        "Ann_Lee",
        "José",
    ]
    with pytest.raises(ValueError, match="do not match"):
        io.read(tmp_path, label_pattern="^(Ann)")


def test_orl_is_repaired(orl):
    assert orl.x.shape == (400, 112, 92) and orl.names[9] == "s10"
    # The digest is that of the original files, with the two levels that the damage merged.
    merged = np.where(orl.x == 13, 10, orl.x)
    assert hashlib.sha256(merged.tobytes()).hexdigest().startswith("22b0c4cf22b45755")


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["Ann Lee.jpg", "Ann Roe.png", "Bo.jpg"], None),
        (["ann_1.jpg", "ann_2.jpg", "bo_lee_1.jpg"], ("ann", "bo_lee")),
        (["ann.jpg", "ann2.jpg", "bo (1).jpg", "bo-2.jpg"], ("ann", "bo")),
        (["subject01.happy", "subject01.sad", "subject02.sad"], ("subject01", "subject02")),
        (["ann_sad.jpg", "ann_glad.jpg", "bo_sad.jpg", "bo_glad.jpg"], ("ann", "bo")),
        (["IMG_1.jpg", "IMG_2.jpg"], ("IMG_1", "IMG_2")),
    ],
)
def test_a_flat_folder_is_read_or_gets_a_pattern_that_fits(tmp_path, files, names):
    for name in files:
        save(tmp_path / name, format="PNG")
    if names is None:
        assert io.read(tmp_path).names == ("Ann Lee", "Ann Roe", "Bo")
        return
    with pytest.raises(ValueError, match="--label_pattern") as error:
        io.read(tmp_path)
    pattern = re.search("--label_pattern='(.*?)'", str(error.value))[1]
    assert io.read(tmp_path, label_pattern=pattern).names == names


def test_a_mistyped_exif_tag_does_not_stop_a_photo_being_turned(tmp_path):
    tags = struct.pack("<H HHIHH HHI4s I", 2, 0x112, 3, 1, 6, 0, 0x11A, 2, 3, b"72", 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags
    assert_picture(save(tmp_path / "a.jpg", np.ascontiguousarray(PICTURE.T[::-1]), exif=exif), 4)


@pytest.mark.parametrize(
    ("suffix", "dtype", "white"),
    [("png", "u2", 1023), ("tif", "u2", 4095), ("tif", "i4", 255), ("tif", "f4", 4095)],
)
def test_levels_that_use_only_some_of_their_bits(tmp_path, suffix, dtype, white):
    assert_picture(save(tmp_path / f"a.{suffix}", np.rint(PICTURE * (white / 255)).astype(dtype)))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive):
    whole = save(path := tmp_path / "a.jpg", progressive=progressive, quality=95).read_bytes()
    for missing in (1, 2):
        path.write_bytes(whole[:-missing])
        assert_picture(path, 4)
    for cut in [whole[:-12]] + [whole[:-60] + whole[-2:]] * (not progressive):
        path.write_bytes(cut)
        with pytest.raises(ValueError, match="cut short"):
            io.read_image(path)
    grey = np.full_like(PICTURE, 128)
    np.testing.assert_array_equal(io.read_image(save(path, grey, progressive=progressive)), grey)


def png(levels, *late_chunks):
    """Returns a 16-bit colour PNG, which Pillow cannot write."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)
    header = b"IHDR" + struct.pack(">IIBBBBB", *levels.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(rows), *late_chunks, b"IEND"]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_deep_colour_with_its_orientation_after_its_pixels(tmp_path, white):
    exif = Image.Exif()
    exif[0x0112] = 6
    levels = np.rint(np.dstack([PICTURE.T[::-1]] * 3) * (white / 255))
    (path := tmp_path / "a.png").write_bytes(png(levels, b"eXIf" + exif.tobytes()[6:]))
    assert_picture(path, 1)
    assert decoding.upright_shape(path) == PICTURE.shape


def test_colour_is_kept_on_request_even_from_cielab(tmp_path):
    colour = np.dstack([PICTURE, PICTURE[::-1], PICTURE // 2])
    Image.fromarray(colour).convert("LAB").save(tmp_path / "a.tif")
    assert np.abs(io.read_image(tmp_path / "a.tif", colour=True) - colour.astype(int)).mean() < 2
    assert io.read_image(tmp_path / "a.tif").shape == PICTURE.shape
