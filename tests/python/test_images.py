"""Images decode and scale to PIL's bytes, and damaged ones are refused."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from decoders import Failed, Refused, serving

MODES = {1: "L", 3: "RGB"}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    with serving(folder) as request:

        def about(verb, content, *numbers):
            (folder / "a.jpg").write_bytes(content)
            return request(verb, "a.jpg", *numbers)

        yield about


def picture(mode="RGB", height=37, width=53):
    noise = np.random.default_rng(0).integers(256, size=(height, width, 4), dtype=np.uint8)
    return Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (width, height), noise).convert(mode)


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def png_of(samples, depth, colour_type, interlaced=False, extra=b""):
    """PIL writes neither interlaced files nor every depth."""
    rows = b""
    for top, left, down, across in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
            rows += b"\0" + np.packbits(bits).tobytes() if row.size else b""
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], depth, colour_type, 0, 0, interlaced)
    chunks = chunk(b"IHDR", header) + extra + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def exif_of(orientation, order):
    entries = struct.pack(order + "HHII" + "HHIHH", 0x100, 4, 1, 53, 0x112, 3, 1, orientation, 0)
    return (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, 2) + entries + bytes(4)


def decode(ask, content, channels=3, least_side=0):
    answer = ask("decode", content, channels, least_side)
    shape = struct.unpack("3i", answer[:12])
    return np.frombuffer(answer[12:], f"u{len(answer[12:]) // np.prod(shape)}").reshape(shape)


def compare(ask, content, reference=None):
    ask("check", content)
    for channels, mode in MODES.items():
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(reference or content))).convert(mode)
        np.testing.assert_array_equal(decode(ask, content, channels), np.atleast_3d(expected))


def refuse(ask, content, message, verbs=("check", "decode")):
    for verb in verbs:
        with pytest.raises(Refused, match=message):
            ask(verb, content, 3, 0)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg(ask, mode):
    options = [{"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"restart_marker_blocks": 2}]
    for size in [(1, 1), (1, 70), (37, 53), (130, 9)]:
        for option in [{}, *options]:
            compare(ask, saved(picture(mode, *size), "JPEG", **option))


def test_colour_spaces(ask):
    compare(ask, saved(picture(), "JPEG", keep_rgb=True))
    inks = saved(picture("CMYK"), "JPEG")
    transform = inks.index(b"Adobe") + 11
    compare(ask, inks[:transform] + b"\2" + inks[transform + 1 :])  # YCCK
    compare(ask, inks.replace(b"Adobe", b"Other"))


def laid_on_white(samples, depth, colour_type, palette):
    """Of a file whose transparent colour is black, or whose palette begins with an alpha of 0 and of 128."""
    full = 65535 if depth == 16 else 255
    colours = samples * (full // (2**depth - 1))
    alpha = full * samples.any(2, keepdims=True)
    if colour_type == 3:
        colours, alpha = palette[samples[..., 0]], np.choose(np.minimum(samples, 2), [0, 128, 255])
    if colour_type in (4, 6):
        colours, alpha = colours[..., :-1], colours[..., -1:]
    return np.rint((colours * alpha + full * (full - alpha)) / full) * np.ones(3)


@pytest.mark.parametrize("interlaced", [False, True])
def test_png(ask, interlaced):
    random = np.random.default_rng(0)
    kinds = [(0, 1, [2, 4, 8, 16]), (2, 3, [8, 16]), (3, 1, [1, 2, 4, 8]), (4, 2, [8, 16]), (6, 4, [8, 16])]
    for colour_type, channels, depths in kinds:
        for depth in depths:
            for size in [(1, 1), (19, 13)]:
                samples = random.integers(2**depth, size=(*size, channels))
                palette = random.integers(256, size=(2 ** min(depth, 8), 3))
                colours = chunk(b"gAMA", b"\0\1\0\0")
                if colour_type == 3:
                    colours += chunk(b"PLTE", palette.astype(np.uint8).tobytes())
                clear = {0: bytes(2), 2: bytes(6), 3: b"\0\x80"}.get(colour_type)
                extra = colours + (chunk(b"tRNS", clear) if clear else b"")
                found = decode(ask, png_of(samples, depth, colour_type, interlaced, extra))
                np.testing.assert_array_equal(found, laid_on_white(samples, depth, colour_type, palette))
                if clear and depth < 16:
                    compare(ask, png_of(samples, depth, colour_type, interlaced, colours))


def test_a_picture_that_the_background_would_hide_is_refused(ask):
    bits = np.random.default_rng(0).integers(2, size=(5, 7, 1))
    compare(ask, png_of(bits, 1, 0))
    refuse(ask, png_of(bits, 1, 0, extra=chunk(b"tRNS", bytes(2))), "set data.background = black", ["decode"])


def test_sixteen_bits_are_turned_upright(ask):
    samples = np.random.default_rng(0).integers(65536, size=(5, 7, 1))
    content = png_of(samples, 16, 0, extra=chunk(b"eXIf", exif_of(8, "<")))
    np.testing.assert_array_equal(decode(ask, content, 1), np.rot90(samples))


@pytest.mark.parametrize("order", "<>")
def test_orientations(ask, order):
    jpeg, png = saved(picture("RGB", 70, 131), "JPEG"), saved(picture(), "PNG")
    other = segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0")
    for orientation in range(10):
        exif = exif_of(orientation, order)
        compare(ask, jpeg[:2] + other + segment(0xE1, b"Exif\0\0" + exif) + jpeg[2:])
        for place in [33, -12]:  # before and after the pixels
            compare(ask, png[:place] + chunk(b"eXIf", exif) + png[place:])
    for size in range(34):
        compare(ask, png[:33] + chunk(b"eXIf", exif_of(6, order)[:size]) + png[33:], png)


def test_harmless_faults(ask):
    jpeg, png = saved(picture(), "JPEG"), saved(picture(), "PNG")
    tables = jpeg.index(b"\xff\xdb")
    compare(ask, jpeg[:tables] + b"stray" + jpeg[tables:], jpeg)
    compare(ask, jpeg[:-2] + bytes(40) + jpeg[-2:], jpeg)
    compare(ask, jpeg.replace(b"JFIF\0\1", b"JFIF\0\7"), jpeg)
    compare(ask, jpeg.replace(b"\x11\0\x3f\0", b"\x11\0\0\0"), jpeg)  # as some phones write a scan's header
    compare(
        ask,
        png[:33] + chunk(b"iCCP", b"bad\0\0profile") + chunk(b"tEXt", b"a\0b")[:-1] + b"?" + png[33:],
        png,
    )
    for content in [jpeg, png, saved(picture(), "JPEG", progressive=True)]:
        for trailer in [b"\0\0\0\x18ftypmp42" + b"\xff\xda\0\2" * 200, jpeg]:
            compare(ask, content + trailer, content)


def test_cut_off(ask):
    thumbnail = segment(0xE1, b"Exif\0\0" + saved(picture("L", 1, 1), "JPEG"))
    small = picture("RGB", 9, 17)
    plain, progressive = saved(small, "JPEG"), saved(small, "JPEG", progressive=True)
    for content in [plain[:2] + thumbnail + plain[2:], progressive, saved(small, "PNG")]:
        for size in [*range(8, len(content), 7), len(content) - 1]:
            refuse(ask, content[:size], "cut off")
        refuse(ask, content[:-50] + bytes(50), "cut off")


def test_damaged(ask):
    jpeg, png = saved(picture(), "JPEG", restart_marker_blocks=2), saved(picture(), "PNG")
    taller = png[:8] + chunk(b"IHDR", struct.pack(">II", 53, 38) + png[24:29]) + png[33:]
    for content in [
        jpeg[:-300] + jpeg[-2:],
        jpeg.replace(b"\xff\xd1", b"\xff\xd5"),
        png[:500] + bytes(4) + png[504:],
        png[:500] + png[-12:],
        taller,
    ]:
        refuse(ask, content, "data are damaged", ["decode"])
    refuse(ask, b"\xff\xd8\xff\xd9", "no image")
    refuse(ask, jpeg.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "12 bits")
    refuse(ask, jpeg.replace(b"\xff\xc0", b"\xff\xc3"), "lossless")


@pytest.mark.parametrize(
    ("kind", "modes", "options"),
    [
        ("WebP", ["RGB"], {}),
        ("WebP", ["L", "RGB"], {"lossless": True, "exif": exif_of(6, "<")}),
        ("BMP", ["L", "P", "RGB", "RGBA"], {}),
        ("TIFF", ["1", "L", "P", "RGB"], {}),
        ("TIFF", ["L", "RGB"], {"compression": "tiff_lzw", "tiffinfo": {274: 6}}),
        ("TIFF", ["RGB"], {"tiffinfo": {274: 3}, "compression": "packbits"}),
    ],
)
def test_webp_bmp_and_tiff(ask, kind, modes, options):
    for mode in modes:
        content = saved(picture("RGB").convert(mode), kind, **options)
        compare(ask, content)
        refuse(ask, content[: len(content) // 2], "cut off", ["decode"])


def test_transparency_and_depth_are_as_in_a_png(ask):
    expected = decode(ask, saved(picture("RGBA"), "PNG")).astype(int)
    np.testing.assert_array_equal(
        decode(ask, saved(picture("RGBA"), "WebP", lossless=True, exact=True)), expected
    )
    np.testing.assert_allclose(decode(ask, saved(picture("RGBA"), "TIFF")), expected, atol=1)
    grey = picture("RGBA").convert("LA")
    np.testing.assert_array_equal(decode(ask, saved(grey, "TIFF")), decode(ask, saved(grey, "PNG")))
    refuse(ask, saved(picture("RGBA").convert("PA"), "TIFF"), "a palette and an alpha band")
    refuse(ask, saved(picture(), "TIFF", big_tiff=True, tiffinfo={274: 3}), "stored turned")
    deep = np.random.default_rng(0).integers(4096, size=(9, 7), dtype=np.uint16)
    np.testing.assert_array_equal(decode(ask, saved(Image.fromarray(deep), "TIFF"), 1)[..., 0], deep)


def test_a_bmp_from_the_top_down(ask):
    content = saved(picture(), "BMP")
    compare(ask, content[:22] + struct.pack("<i", -37) + content[26:])


def test_what_is_no_single_picture_is_refused(ask):
    frames = {"save_all": True, "append_images": [picture().rotate(180)]}
    refuse(ask, saved(picture(), "WebP", **frames), "animated")
    refuse(ask, saved(picture(), "TIFF", **frames), "several pages")
    refuse(ask, saved(picture("F"), "TIFF"), "floating-point")
    refuse(ask, saved(picture("1"), "BMP"), "1 bits a pixel")


def test_other_formats(ask):
    refuse(ask, saved(picture(), "GIF"), "this is a GIF image; convert it")
    refuse(ask, b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC")
    refuse(ask, b"\n<!DOCTYPE html><title>404</title>", "HTML")
    refuse(ask, b"", "empty")
    refuse(ask, b"words", "not a JPEG, PNG")
    refuse(ask, b"BMI,age\n" * 20, "not a JPEG, PNG")


def test_limits(ask):
    jpeg, png = saved(picture(), "JPEG", progressive=True), saved(picture(), "PNG")
    size = jpeg.index(b"\xff\xc2") + 5
    ask("check", jpeg[:size] + struct.pack(">HH", 20000, 25000) + jpeg[size + 4 :])
    refuse(ask, jpeg[:size] + struct.pack(">HH", 20001, 25000) + jpeg[size + 4 :], "limit is 500,000,000")
    for sides in [(30000, 30000), (1000001, 1), (2**32 - 1, 2**32 - 1)]:
        refuse(ask, png[:16] + struct.pack(">II", *sides) + png[24:], "limit is")
    refuse(ask, jpeg[:-2] + jpeg[jpeg.rindex(b"\xff\xda") : -2] * 100 + jpeg[-2:], "over 100 scans")


def test_least_side(ask):
    jpeg = saved(picture("RGB", 160, 243), "JPEG")
    for least_side, reduction in [(0, 1), (500, 1), (81, 1), (80, 2), (40, 4), (21, 4), (20, 8), (1, 8)]:
        expected = Image.open(io.BytesIO(jpeg))
        expected.draft("RGB", (243 // reduction, 160 // reduction))
        np.testing.assert_array_equal(decode(ask, jpeg, 3, least_side), expected)


def random_box(random, height, width):
    top, left = random.integers(height), random.integers(width)
    part = (top, left, random.integers(1, height - top + 1), random.integers(1, width - left + 1))
    return (0, 0, height, width) if random.random() < 0.3 else part


def crop(image, top, left, height, width):
    return image.crop((left, top, left + width, top + height))


def resize(image, height, width):
    """The width first. Given both at once, Pillow 13 picks the order, which changes the rounding."""
    for size in [(width, image.height), (width, height)]:
        image = image.resize(size, Image.Resampling.BILINEAR)
    return image


@pytest.mark.parametrize("channels", MODES)
def test_resampling(ask, channels):
    random = np.random.default_rng(channels)
    image = picture(MODES[channels], 90, 150)
    image.paste("white", (0, 0, 40, 40))
    content = saved(image, "PNG")
    for _ in range(300):
        source = random_box(random, 90, 150)
        height, width = (random.choice([side, *random.integers(1, [9, 60, 300])]) for side in source[2:])
        wanted = random_box(random, height, width)
        expected = crop(resize(crop(image, *source), height, width), *wanted)
        planes = ask("resample", content, channels, 0, *source, height, width, *wanted)
        assert planes == np.atleast_3d(expected).transpose(2, 0, 1).tobytes(), (source, height, width, wanted)
    for source, wanted in [((1, 0, 90, 150), (0, 0, 8, 8)), ((0, 0, 90, 150), (0, 1, 8, 8))]:
        with pytest.raises(Failed, match="has no part"):
            ask("resample", content, channels, 0, *source, 8, 8, *wanted)
