"""Stand-ins for other libraries' arrays."""


class Exporter:
    """Passes on an array's DLPack, and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
