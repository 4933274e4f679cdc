"""A Buffer's shape, views and values, against numpy's."""

import numpy as np
import pytest

from gpuiso import InvalidHandleError

CUBE = np.arange(24, dtype="i2").reshape(2, 3, 4)
RECORD = np.dtype([("a", "i2"), ("b", "f8"), ("c", "S3")])

EXPRESSIONS = [
    *("len(x)", "x.size", "x.ndim", "len(x[0][0][0])", "x[0][0][0].size", "x[:0].size"),
    *("x[1]", "x[-2][2]", "x[np.int8(1)][0][-1]", "x[2]", "x[-3]", "x[:0][0]", "x[2**70 >> 60]"),
    *("x[0][0][0][0]", "x[0][0][0][:]", "x[1.0]", "x['a']", "x[np.array(1)]"),
    *("[len(row) for row in x]", "list(x[0][0][0])", "[each.item() for each in x[1][1]]"),
    *("x.reshape(24)", "x.reshape(4, 6)", "x.reshape((-1, 8))", "x.reshape([2, -1])"),
    *(
        "x.reshape(5)",
        "x.reshape(-1, -1)",
        "x.reshape(2.0, 12)",
        "x.reshape()",
        "x[:0].reshape(3, 0)",
    ),
    *("x[0][0][:1].reshape(())", "x[0][0][1].reshape(1, 1)", "x[:0].reshape(0, -1)"),
    *(
        "x.view('u1')",
        "x.view('f8')",
        "x.view(np.uint16)",
        "x[1].view('i4')[1]",
        "x[:0].view('i8')",
    ),
    *(
        "x.view('c16')",
        "x.view('S3')",
        "x.view('i8').view('S3')",
        "x.view(object)",
        "x.view('nil')",
    ),
    *("x[0][0][0].view('u2')", "x[0][0][0].view('u1')"),
    *("x[1][2][3].item()", "x[1][2][3:].item()", "x.item()", "x[:0].item()"),
    *("np.shape(x)", "np.ndim(x)", "np.size(x, 1)", "np.result_type(x, 'f2')"),
]


def outcome(expression, x):
    try:
        result = eval(expression, {"np": np, "x": x})
    except (IndexError, TypeError, ValueError) as error:
        return error
    if hasattr(result, "nbytes"):
        result = result.to_numpy() if hasattr(result, "to_numpy") else result
        return result.shape, result.dtype, result.tobytes()
    return type(result), result


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_it_gives_what_numpy_gives(tenant, expression):
    expected, found = outcome(expression, CUBE), outcome(expression, tenant.to_device(CUBE))
    if isinstance(expected, Exception):
        assert isinstance(found, type(expected))
    else:
        assert found == expected


def test_a_buffer_is_true_even_if_empty(tenant):
    assert all([tenant.alloc(0), tenant.zeros((), "f4")])


def test_a_buffer_can_be_found_among_arguments(tenant):
    x, y = tenant.zeros(2, "f4"), tenant.zeros((), "f4")
    arguments = [np.int32(4), 2.0, None, y, x]
    assert (arguments.index(x), arguments.index(y), x[:] in arguments) == (4, 3, False)
    assert {x: 1, y: 2}[y] == 2
    assert np.array([y, y], dtype=object).tolist() == [y, y]


def test_views_write_through_and_share_their_buffers_fate(tenant):
    x = tenant.zeros((2, 2), "u4")
    view = x.reshape(4).view("u2")[4]
    view.fill(9)
    assert (x.to_numpy().tolist(), view.handle) == ([[0, 0], [9, 0]], x.handle)
    x.free()
    for use in (view.item, lambda: view.fill(0), lambda: x[0], lambda: x.reshape(4)):
        with pytest.raises(InvalidHandleError):
            use()


def test_a_view_that_the_device_would_misread_is_refused(tenant):
    raw = tenant.alloc(64)
    for view, dtype in [(raw[1:5], "f4"), (raw[4:12], "c8"), (raw[1:3], "bfloat16")]:
        with pytest.raises(ValueError, match="not a multiple of"):
            view.view(dtype)
    with pytest.raises(ValueError, match="byte order"):
        raw.view(">f4")


@pytest.mark.parametrize(
    "use",
    [
        np.asarray,
        np.sum,
        lambda x: np.array([x, x]),
        lambda x: np.array_equal(x, CUBE),
        lambda x: np.array_equiv(CUBE, x),
        lambda x: np.allclose(x, CUBE),
        lambda x: x == CUBE,
        CUBE.__ne__,
        lambda x: x[0][0][0] == 0,
        lambda x: np.int16(0).__ne__(x[0][0][0]),
        lambda x: 3 in x[0][0],
    ],
)
def test_numpy_is_never_silently_wrong_about_a_buffer(tenant, use):
    with pytest.raises(TypeError, match=r"to_numpy\(\)"):
        use(tenant.to_device(CUBE))


@pytest.mark.parametrize("count", [0, 1, 2, 1001])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[("?", True), ("i1", -2), ("f2", 1.5), ("i4", -1), ("u4", 0x01020102), ("f4", -0.0)],
        *[("i4", 2.7), ("f8", np.pi), ("i8", 5), ("c16", 1 - 2j), ("M8[D]", "2020-01-02")],
        *[("S5", b"abcde"), ("S6", b"ab"), ("U40", "é"), (RECORD, (1, 2.5, b"x"))],
    ],
)
def test_fill_sets_each_item_and_no_other(tenant, dtype, value, count):
    expected = np.zeros(count + 2, dtype)
    x = tenant.to_device(expected)
    x[1:-1].fill(value), expected[1:-1].fill(value)
    assert x.to_numpy().tobytes() == expected.tobytes()


def test_fill_takes_an_odd_address(tenant):
    raw = tenant.zeros(10, "u1")
    raw[1:9].view("S4").fill(b"abcd")
    assert raw.to_numpy().tobytes() == b"\0abcdabcd\0"


@pytest.mark.parametrize("value", ["text", [1, 2], 2**70, float("nan")])
def test_fill_refuses_what_numpy_refuses(tenant, value):
    with pytest.raises((ValueError, TypeError, OverflowError)) as numpys:
        np.zeros(2, "i4").fill(value)
    with pytest.raises(numpys.type):
        tenant.zeros(2, "i4").fill(value)


def test_fill_neither_waits_nor_needs_a_kernel_and_can_be_captured(emulator, tenant):
    x, side = tenant.zeros(1000, "f8"), tenant.create_stream()
    with tenant.capture() as graph:
        x[:500].fill(np.e)
    with emulator.hold(side):
        x.fill(np.pi, stream=side)
        graph.launch(side)
    assert x.to_numpy().tolist() == [np.e] * 500 + [np.pi] * 500
    assert emulator.calls("cuModuleLoadDataEx") == 0
