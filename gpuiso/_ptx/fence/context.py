"""Writes the thread's context, and its table of all that a loaded pointer may point into."""

from __future__ import annotations

from gpuiso._base import fencing
from gpuiso._ptx.fence.bounds import Bounds, BoundsWriter
from gpuiso._ptx.fence.library import BOUNDS_BYTES, TABLE_END, TABLE_START, tag_of
from gpuiso._ptx.fence.values import Argument
from gpuiso._ptx.fence.writer import Writer
from gpuiso._ptx.scopes import Symbol

_WORKSPACE_BYTES = 8  # What the driver gives a cooperative grid for its barrier.


def frame_of(writer: Writer) -> list[Symbol]:
    """The variables that live as long as a routine runs, and that it may store pointers to."""
    body = writer.routine.body
    has_generic_params = not writer.is_kernel or "cvta.param" in body.function.body
    return [
        each
        for each in body.addressed
        if each.depth in (1, 2) and each not in writer.program.hoisted and each not in body.results
        if each.space in ("local", "shared") or (each.space == "param" and has_generic_params)
    ]


def push_frame(writer: Writer, tracker: BoundsWriter, frame: list[Symbol]) -> str:
    """Adds a function's variables to the table. Gives the former end, for pop_frame."""
    end = writer.setting(TABLE_END)
    for number, variable in enumerate(frame):
        tracker.store(tracker.of_root(variable), end, number * BOUNDS_BYTES)
    pop_frame(writer, writer.add(end, len(frame) * BOUNDS_BYTES, 64))
    return end


def pop_frame(writer: Writer, end: str) -> None:
    """Sets the table's end."""
    writer.emit(f"st.local.u64 [{writer.context}+{TABLE_END}], {end}")


def copy_settings(writer: Writer) -> None:
    """From a kernel's last parameter, which its functions cannot read."""
    for offset in range(0, fencing.LIMITS, 8):
        writer.emit(f"st.local.u64 [{writer.context}+{offset}], {writer.setting(offset)}")


def fill_table(
    writer: Writer, tracker: BoundsWriter, start: int, variables: list[Symbol], syncs_grid: bool
) -> int:
    """For a kernel. Gives the offset in the context at which the table ends."""
    routine, compute = writer.routine, writer.compute
    params = (routine.entry and routine.entry.params) or ()
    arguments = [
        Argument(index, offset)
        for index, (param, symbol) in enumerate(zip(params, routine.body.params, strict=True))
        if param.kind != "float" and routine.alignment_of(symbol) >= 8
        for offset in range(0, param.size - 7, 8)
    ]
    listed = [*map(tracker.of_root, arguments), *map(tracker.of_root, variables)]
    if syncs_grid:
        low, high = (compute("mov.u32", 32, f"%envreg{number}") for number in (2, 1))
        workspace = compute("mov.b64", 64, f"{{{low}, {high}}}")
        exists = compute("setp.ne.u64", 1, workspace, 0)
        size = compute("selp.b64", 64, _WORKSPACE_BYTES, 0, exists)
        listed.append(Bounds(workspace, size, str(tag_of("global"))))
    if writer.program.uses_reserved_shared:  # Cooperative groups keep their scratch memory there.
        low, high = (compute("mov.u32", 32, f"%reserved_smem_offset_{at}") for at in (1, "end"))
        size = compute("max.s32", 32, compute("sub.s32", 32, high, low), 0)
        scratch = compute("cvta.shared.u64", 64, compute("cvt.u64.u32", 64, low))
        listed.append(Bounds(scratch, compute("cvt.u64.u32", 64, size), str(tag_of("shared"))))
    for number, bounds in enumerate(listed):
        tracker.store(bounds, writer.context, start + number * BOUNDS_BYTES)
    end = start + len(listed) * BOUNDS_BYTES
    for field, offset in ((TABLE_START, start), (TABLE_END, end)):
        address = writer.add(writer.context, offset, 64)
        writer.emit(f"st.local.u64 [{writer.context}+{field}], {address}")
    return end
