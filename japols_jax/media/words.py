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
    "objects": "objects/*.png",
    "tracks": "tracks.csv",
    "action": "action.png",
    "full-size": "panorama.tif",
}
"""What each `--save` word writes. The last is added by the flag of its name."""

RUN_WORDS = tuple(word for word in FILES if word != "full-size")
RUN_DEFAULT = ("masks", "panorama", "transforms", "report")
ALIGN_DEFAULT = ("transforms", "panorama")
ALIGN_WORDS = (*ALIGN_DEFAULT, "stabilised", "report")
