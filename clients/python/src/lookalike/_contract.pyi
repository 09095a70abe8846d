# The build generates the module: lookalike.proto, as a serialised FileDescriptorSet.
DESCRIPTORS: bytes
