"""The `--save` words, apart from their writers so that `--help` loads none of them."""

FILES = {
    "masks": "masks/*.png",
    "background": "background/*.png",
    "panorama": "panorama.png",
    "transforms": "transforms.json",
    "report": "report.html",
    "overlay": "overlay.mp4",
    "clean": "clean.mp4",
    "stabilised": "stabilised.mp4",
    "cutout": "cutout.mov",
    "boxes": "boxes.txt",
}
"""What each `--save` word writes."""

RUN_DEFAULT = ("masks", "panorama", "transforms", "report")
ALIGN_DEFAULT = ("transforms", "panorama")
ALIGN_WORDS = (*ALIGN_DEFAULT, "stabilised", "report")
