"""Converts class folders as FFCV's ImageNet example does, and prints the seconds that took.

usage: ffcv_writer.py FOLDER OUT WORKERS
"""

import sys
import time

from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from torchvision.datasets import ImageFolder

folder, out, workers = sys.argv[1:]
start = time.perf_counter()
fields = {"image": RGBImageField(write_mode="jpg", jpeg_quality=90), "label": IntField()}
DatasetWriter(out, fields, num_workers=int(workers)).from_indexed_dataset(ImageFolder(folder))
print(time.perf_counter() - start)
