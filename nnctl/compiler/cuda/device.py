"""A card, and its copies of the host's arrays.

An array of a program's state goes to the card when a program first needs it, and stays there. Host code gets it back
with `on_host`, and may then change it until the next program runs, which sends it to the card again.
"""

import ctypes
from dataclasses import dataclass

import numpy as np

from nnctl.compiler.cuda.driver import Allocation, Driver
from nnctl.errors import require_extra
from nnctl.ops.arrays import CACHE_LINE, Array


def open_driver(index: int, *, tf32: bool) -> Driver:
    require_extra("cupy", "cuda")
    require_extra("nvmath", "cuda")
    from nnctl.compiler.cuda.card import Card

    return Card(index, tf32=tf32)


def _owner(array: Array) -> Array:
    """The array of which this one is a view, as a parameter is of all the network's values."""
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array


@dataclass(eq=False)
class Mirror:
    """Some host memory, and its copy on the card."""

    owner: Array
    host: Array  # its bytes
    allocation: Allocation
    is_newer_on_host: bool = True
    is_newer_on_card: bool = False

    def address(self, array: Array) -> int:
        """The first whole cache line gets the same place in every run, since cuBLAS picks kernels by alignment."""
        start = self.host.ctypes.data
        first_line = start + -start % CACHE_LINE
        return self.allocation.ptr + 4 * CACHE_LINE + array.ctypes.data - first_line


class Device:
    def __init__(self, index: int, *, tf32: bool = False) -> None:
        self.driver = open_driver(index, tf32=tf32)
        self._mirrors: dict[int, Mirror] = {}  # by their owners' ids
        self._constants: dict[tuple[int, int], tuple[Array, Allocation]] = {}
        self._staging: tuple[Array, Allocation] | None = None

    def mirror(self, array: Array) -> Mirror:
        owner = _owner(array)
        if id(owner) not in self._mirrors:
            start, stop = np.lib.array_utils.byte_bounds(owner)
            host = np.asarray((ctypes.c_uint8 * (stop - start)).from_address(start))
            self._mirrors[id(owner)] = Mirror(owner, host, self.driver.allocate(host.nbytes + 4 * CACHE_LINE))
        return self._mirrors[id(owner)]

    def constant(self, array: Array) -> int:
        """The address of an array that never changes. All programs share one copy, for it may be a data set."""
        key = array.ctypes.data, array.nbytes
        if key not in self._constants:
            allocation = self.driver.allocate(array.nbytes)
            self.driver.upload(allocation.ptr, array)
            self._constants[key] = array, allocation
        return self._constants[key][1].ptr

    def staging(self, nbytes: int) -> tuple[Array, int]:
        """Pinned bytes, and the address of as many on the card, for one call of a program."""
        if not self._staging or self._staging[0].nbytes < nbytes:
            self._staging = None  # frees the smaller ones first
            self._staging = self.driver.pinned(nbytes), self.driver.allocate(nbytes)
        return self._staging[0][:nbytes], self._staging[1].ptr

    def to_card(self, mirror: Mirror, *, writes: bool) -> None:
        if mirror.is_newer_on_host:
            self.driver.upload(mirror.address(mirror.host), mirror.host)
            mirror.is_newer_on_host = False
        mirror.is_newer_on_card |= writes

    def on_host(self, array: Array, *, read_only: bool = False) -> None:
        if not (mirror := self._mirrors.get(id(_owner(array)))):
            return
        if mirror.is_newer_on_card:
            self.driver.download(mirror.host, mirror.address(mirror.host))
            self.driver.synchronize()
            mirror.is_newer_on_card = False
        mirror.is_newer_on_host |= not read_only

    def all_on_host(self) -> None:
        for mirror in self._mirrors.values():
            self.on_host(mirror.owner)
