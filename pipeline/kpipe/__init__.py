"""kpipe"""
from kpipe.timing.ranges import annotate
