# The codecs.
