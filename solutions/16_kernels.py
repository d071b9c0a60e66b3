# %% [markdown]
# # Exercises 16: kernels
#
# These go with [chapter 16](../../chapters/16_kernels.ipynb). In the first five exercises you build
# a strided array and its kernels. In the others you count the memory traffic of a kernel, and reduce
# it. No exercise measures time, and none needs Triton or a GPU.
#
# All answers are plain Python. So loops are allowed, and the general rules below about tensors do
# not apply. The tolerance of 1e-4 does apply to every float that you compute, as in `softmax_step`.
#
# An **array** is a tuple `(storage, shape, strides, offset)`:
#
# - `storage` is a list of integers and floats. Do not change it.
# - `shape` and `strides` are tuples of the same length. Every size is at least 1.
# - A stride can be 0, but not negative. Several elements may share a slot.
#
# Wherever a statement asks for a tuple, a list is accepted too, and the other way round.

# %%
import itertools
import math

from stridewise import check, hint, solution

# %% [markdown]
# ## Repair: `strided_matvec`
#
# This kernel multiplies a matrix by a vector. It passed its tests, which used only contiguous arrays.
# For a transposed matrix it returns wrong numbers.
#
# ```python
# def strided_matvec(matrix, vector):
#     m, (rows, columns), m_strides, m_offset = matrix
#     v, _, v_strides, v_offset = vector
#     result = []
#     for i in range(rows):
#         start = m_offset + i * m_strides[0]
#         result.append(sum(m[start + j] * v[v_offset + j] for j in range(columns)))
#     return result
# ```
#
# Write a version that is right for every layout. `matrix` is an array of shape `(rows, columns)`, and
# `vector` is an array of shape `(columns,)`. Return a list with one number for each row.
#
# ```python
# >>> transposed = ([1, 2, 3, 4], (2, 2), (1, 2), 0)  # the rows are [1, 3] and [2, 4]
# >>> strided_matvec(transposed, ([10, 1], (2,), (1,), 0))
# [13, 24]
# ```


# %% exercise="strided_matvec"
def strided_matvec(matrix, vector):
    ### BEGIN SOLUTION
    # The old kernel assumed a last stride of 1 twice: in the matrix and in the vector. The vector
    # may be a column of another matrix, so it needs its stride too.
    m, (rows, columns), (row_stride, column_stride), m_offset = matrix
    v, _, (v_stride,), v_offset = vector
    result = []
    for i in range(rows):
        start = m_offset + i * row_stride
        products = (
            m[start + j * column_stride] * v[v_offset + j * v_stride] for j in range(columns)
        )
        result.append(sum(products))
    return result
    ### END SOLUTION


# %% [markdown]
# ## `index_layout`
#
# Write the indexing of the array, `x[key]`. A view needs no storage, so you get only `layout`,
# which is `(shape, strides, offset)` with any number of axes, or none. Return the
# `(shape, strides, offset)` of `x[key]`. `key` is a tuple, which may be empty. Its items apply to
# the axes from left to right:
#
# | Item | Effect |
# |---|---|
# | an integer | selects one position and removes the axis. A negative integer counts from the end. |
# | a `slice` | selects what it would select from a Python list, and keeps the axis |
# | `None` | inserts a new axis of size 1, and uses no axis of `x` |
#
# The axes that the key does not reach stay as they are. A slice's start and stop may be `None`,
# negative or beyond the end. Its step is `None` or positive, and it selects at least one element. Any
# integer is accepted as the stride of a size-1 axis.
#
# Raise `IndexError` if an integer is out of range, or if the key has more integers and slices than
# `x` has axes.
#
# ```python
# >>> index_layout(((4, 6), (6, 1), 0), (-1, slice(1, None, 2)))  # x[-1, 1::2]
# ((3,), (2,), 19)
# ```


# %% exercise="index_layout"
def index_layout(layout, key):
    ### BEGIN SOLUTION
    # Indexing a range applies Python's own rules for negative numbers and for slices. It raises
    # IndexError for a bad integer, and so does pop when no axis is left.
    shape, strides, offset = layout
    remaining, kept = list(zip(shape, strides, strict=True)), []
    for item in key:
        if item is None:
            kept.append((1, 0))
            continue
        size, stride = remaining.pop(0)
        selected = range(size)[item]
        if isinstance(item, slice):
            offset += selected.start * stride
            kept.append((len(selected), selected.step * stride))
        else:
            offset += selected * stride
    axes = kept + remaining
    return tuple(size for size, _ in axes), tuple(stride for _, stride in axes), offset
    ### END SOLUTION


# %% [markdown]
# ## `strided_copy`
#
# Write the kernel behind `contiguous()`. Copy `array` into a new storage that has one slot for each
# element. The copy has the same shape and the same value at each index, and its offset is 0.
#
# `order` says how the copy is stored. It lists every axis once, from the outermost (the largest stride)
# to the innermost (a stride of 1). So `(0, 1, 2, 3)` is row-major, and `(0, 2, 3, 1)` is
# `channels_last`. An array with no axes has one element, and its `order` is `()`.
#
# Return `(storage, strides)` for the copy. Any integer is accepted as the stride of a size-1 axis.
#
# ```python
# >>> strided_copy(([1, 2, 3, 4, 5, 6], (2, 3), (3, 1), 0), (1, 0))  # column by column
# ([1, 4, 2, 5, 3, 6], (1, 2))
# ```


# %% exercise="strided_copy"
def strided_copy(array, order):
    ### BEGIN SOLUTION
    # From the innermost axis outwards, each stride is the product of the sizes inside it. If the
    # loops run in that same order, the new storage is filled from left to right.
    storage, shape, strides, offset = array
    new_strides, block = [0] * len(shape), 1
    for axis in reversed(order):
        new_strides[axis] = block
        block *= shape[axis]
    slots = [offset]
    for axis in order:
        slots = [slot + i * strides[axis] for slot in slots for i in range(shape[axis])]
    return [storage[slot] for slot in slots], tuple(new_strides)
    ### END SOLUTION


# %% [markdown]
# ## `strided_multiply`
#
# Multiply the arrays `a` and `b` element by element, with broadcasting. Each has its own layout and
# any number of axes, or none. Return `(values, shape)`, where `values` is a flat list of the result's
# elements in reading order. Raise `ValueError` if the shapes do not broadcast.
#
# ```python
# >>> column = ([1, 2], (2, 1), (1, 1), 0)
# >>> row = ([10, 0, 20, 0, 30], (3,), (2,), 0)
# >>> strided_multiply(column, row)
# ([10, 20, 30, 20, 40, 60], (2, 3))
# ```


# %% exercise="strided_multiply"
def strided_multiply(a, b):
    ### BEGIN SOLUTION
    # Broadcasting happens before the loop: a missing axis and an axis of size 1 get the stride 0.
    # After that, both inputs are read with the same indices.
    rank = max(len(a[1]), len(b[1]))
    a_sizes, b_sizes = ((1,) * (rank - len(sizes)) + sizes for sizes in (a[1], b[1]))
    if any(m != n and 1 not in (m, n) for m, n in zip(a_sizes, b_sizes, strict=True)):
        raise ValueError(f"the shapes {a[1]} and {b[1]} do not broadcast")
    shape = tuple(map(max, a_sizes, b_sizes))

    def elements(storage, sizes, strides, offset):
        steps = [0] * (rank - len(sizes))
        steps += [stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]
        for index in itertools.product(*map(range, shape)):
            yield storage[offset + sum(i * step for i, step in zip(index, steps, strict=True))]

    return [x * y for x, y in zip(elements(*a), elements(*b), strict=True)], shape
    ### END SOLUTION


# %% [markdown]
# ## `strided_sum`
#
# Sum `array` over the given `axes`. `axes` is a tuple of one or more different axes, in any order. A
# negative axis counts from the end.
#
# Return `(values, shape)`, where `values` is a flat list of the result's elements in reading order.
# The summed axes are left out of `shape`. If every axis is summed, `shape` is `()` and `values` has one
# number.
#
# ```python
# >>> strided_sum(([1, 2, 3, 4, 5, 6], (2, 3), (3, 1), 0), (0,))
# ([5, 7, 9], (3,))
# ```


# %% exercise="strided_sum"
def strided_sum(array, axes):
    ### BEGIN SOLUTION
    # The output gets a stride of 0 on each summed axis. All the elements that belong to one sum
    # then have the same output slot, and one loop over the input adds them up there.
    storage, shape, strides, offset = array
    summed = {axis % len(shape) for axis in axes}
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    out_strides, count = [0] * len(shape), 1
    for axis in reversed(kept):
        out_strides[axis] = count
        count *= shape[axis]
    values = [0] * count
    for index in itertools.product(*map(range, shape)):
        source = offset + sum(i * step for i, step in zip(index, strides, strict=True))
        target = sum(i * step for i, step in zip(index, out_strides, strict=True))
        values[target] += storage[source]
    return values, tuple(shape[axis] for axis in kept)
    ### END SOLUTION


# %% [markdown]
# ## Your array
#
# This class joins your last four answers into a small array library. It has no points. Once the
# four checks pass, try it in a new cell. Its matrix product has no kernel of its own: it is two views,
# your multiplication and your sum.
#
# ```python
# x = Array.packed([1, 2, 3, 4, 5, 6], (2, 3))
# x @ x.permute(1, 0)  # the values are 14, 32, 32 and 77
# ```


# %%
class Array:
    def __init__(self, storage, shape, strides, offset):
        self.storage, self.offset = storage, offset
        self.shape, self.strides = tuple(shape), tuple(strides)

    @classmethod
    def packed(cls, values, shape):
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return cls(list(values), shape, strides, 0)

    def parts(self):
        return self.storage, self.shape, self.strides, self.offset

    def values(self):
        return strided_copy(self.parts(), tuple(range(len(self.shape))))[0]

    def permute(self, *axes):
        shape, strides = [self.shape[a] for a in axes], [self.strides[a] for a in axes]
        return Array(self.storage, shape, strides, self.offset)

    def sum(self, *axes):
        return Array.packed(*strided_sum(self.parts(), axes or tuple(range(len(self.shape)))))

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return Array(self.storage, *index_layout((self.shape, self.strides, self.offset), key))

    def __mul__(self, other):
        return Array.packed(*strided_multiply(self.parts(), other.parts()))

    def __matmul__(self, other):
        return (self[:, :, None] * other[None]).sum(1)

    def __repr__(self):
        return f"Array({self.values()}, shape={self.shape}, strides={self.strides})"


# %% [markdown]
# ## `cache_misses`
#
# Simulate a cache, and return the number of misses. `reads` is a list of pairs `(address, nbytes)`, in
# the order in which they happen. It may be empty. Addresses count bytes from 0, and `nbytes` is at
# least 1.
#
# - Line 0 holds the first `line_bytes` bytes of memory, line 1 holds the next ones, and so on.
# - A read uses every line that holds one of its bytes, from the lowest line to the highest.
# - The cache starts empty, and holds at most `capacity` lines. `line_bytes` and `capacity` are at
#   least 1.
# - Using a line that is not in the cache is a miss, and loads the line. If the cache is full, it first
#   drops the line whose last use is the oldest.
#
# ```python
# >>> cache_misses([(0, 4), (4, 4), (62, 4), (0, 4)], 64, 1)  # uses the lines 0, 0, 0, 1, 0
# 3
# ```


# %% exercise="cache_misses"
def cache_misses(reads, line_bytes, capacity):
    ### BEGIN SOLUTION
    # The list runs from the least to the most recently used line. Every use moves its line to the
    # end, whether it is a hit or a miss.
    cache, misses = [], 0
    for address, nbytes in reads:
        for line in range(address // line_bytes, (address + nbytes - 1) // line_bytes + 1):
            if line in cache:
                cache.remove(line)
            else:
                misses += 1
            cache = [*cache, line][-capacity:]
    return misses
    ### END SOLUTION


# %% [markdown]
# ## `loop_order`
#
# A kernel reads every element of one array, with one loop for each axis. Each loop counts upwards.
# Choose the order of the loops. Return a tuple with the numbers of all the axes, counted from 0, from
# the outermost loop to the innermost.
#
# A line holds 4 slots, and the cache holds only **one** line. Your order must not load any line
# twice. Every such order is accepted.
#
# The array has at least one axis, and its offset is 0. It was made from a row-major array by slicing,
# permuting and expanding, so such an order always exists.
#
# ```python
# >>> loop_order((8, 6), (1, 8))  # a transposed matrix
# (1, 0)
# ```


# %% exercise="loop_order"
def loop_order(shape, strides):
    ### BEGIN SOLUTION
    # With the largest stride outermost, the slots never decrease, so the loop never returns to a
    # line. An axis of stride 0 becomes the innermost loop, and reads one slot several times in a row.
    return tuple(sorted(range(len(shape)), key=lambda axis: strides[axis], reverse=True))
    ### END SOLUTION


# %% [markdown]
# ## `tiled_order`
#
# Plan the kernel for `a.add_(b.t())`, where `a` has the shape `(rows, columns)`. Return a list of all
# its indices `(i, j)`, each once, in the order in which the kernel should visit them.
#
# A cache line holds `line` elements, and every row of `a` and of `b` starts a new line. So the step
# `(i, j)` uses these two lines, in this order:
#
# 1. `("b", j, i // line)`, which holds `b[j, i]`
# 2. `("a", i, j // line)`, which holds `a[i, j]`
#
# The cache works as in `cache_misses`, and holds `capacity` lines. Your order may cause at most **1.25
# times** as many misses as there are different lines. Every order within that limit is accepted.
#
# `rows` and `columns` are between 1 and 30, and need not be multiples of `line`. `line` is 2, 4 or 8,
# and `capacity` is at least `2 * line`. Here is one right result. It uses 8 different lines, so it may
# cause 10 misses, and it causes 8.
#
# ```python
# >>> tiled_order(2, 4, 2, 4)
# [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (0, 3), (1, 2), (1, 3)]
# ```


# %% exercise="tiled_order"
def tiled_order(rows, columns, line, capacity):
    ### BEGIN SOLUTION
    # A square tile with a side of `line` uses `line` lines of each matrix. They all fit into the
    # cache, and no other tile needs them, so every line is loaded exactly once.
    return [
        (i, j)
        for top in range(0, rows, line)
        for left in range(0, columns, line)
        for i in range(top, min(top + line, rows))
        for j in range(left, min(left + line, columns))
    ]
    ### END SOLUTION


# %% [markdown]
# ## Predict: which slot does a thread read?
#
# On a GPU, thread number `n` of this copy writes slot `n` of `y`. Which slots of the storage of `x` do
# the threads 1, 5 and 15 read? Answer in the form `7, 7, 7`.


# %% exercise="predict_thread_slots"
def predict_thread_slots():
    ### BEGIN SOLUTION
    # x has the shape (4, 2, 3) and the strides (1, 12, 4). The positions 1, 5 and 15 are the
    # indices (0, 0, 1), (0, 1, 2) and (2, 1, 0).
    return 4, 20, 14
    ### END SOLUTION


# %% [markdown]
# ## Predict: the sectors of one warp
#
# Each view has 32 elements, and one warp reads them. How many different 32-byte sectors does it need
# for each of the four views? The storage begins at the start of a sector. Answer in the form
# `7, 7, 7, 7`.


# %% exercise="predict_sectors"
def predict_sectors():
    ### BEGIN SOLUTION
    # A sector holds 16 float16 slots. The slots 0 to 31 fill two sectors, 8 to 39 touch three, and
    # 0 to 62 touch four. In a column the step is 128 bytes, so each element has a sector of its own.
    return 2, 3, 4, 32
    ### END SOLUTION


# %% [markdown]
# ## `warp_sectors`
#
# A GPU kernel reads an array with this layout. Thread number `n` reads the element at position `n` in
# reading order. The threads 0 to 31 are the first warp, the threads 32 to 63 are the second, and so on.
# The last warp may have fewer than 32 elements to read.
#
# Each warp requests every 32-byte sector that holds one of its elements, once. Return the total number
# of requests of all the warps. A sector that two warps need counts twice.
#
# The array has at least one axis. `strides` and `offset` count elements, and an element takes
# `itemsize` bytes: 1, 2, 4 or 8. The storage begins at the start of a sector.
#
# ```python
# >>> warp_sectors((32, 32), (32, 1), 0, 4), warp_sectors((32, 32), (1, 32), 0, 4)
# (128, 1024)
# ```


# %% exercise="warp_sectors"
def warp_sectors(shape, strides, offset, itemsize):
    ### BEGIN SOLUTION
    # The slots in reading order are the slots of the threads. A set counts a sector once within a
    # warp, however many of its threads need that sector.
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    sectors = [slot * itemsize // 32 for slot in slots]
    return sum(len(set(sectors[first : first + 32])) for first in range(0, len(sectors), 32))
    ### END SOLUTION


# %% [markdown]
# ## Predict: what fusion saves
#
# Each of the last three lines runs one kernel, which reads its inputs and writes its result. How many
# KiB do the three kernels read and write in total? How many KiB would one fused kernel read and write,
# if only `y` is needed? Answer in the form `7, 7`.


# %% exercise="predict_fused_bytes"
def predict_fused_bytes():
    ### BEGIN SOLUTION
    # The three kernels move 2, 2 and 3 tensors of 4 KiB. The fused kernel reads x and writes y.
    return 28, 8
    ### END SOLUTION


# %% [markdown]
# ## `bytes_moved`
#
# A compiler has divided a program into kernels. Return the number of bytes that they read and write in
# total.
#
# `kernels` is a list of one or more kernels in the order in which they run, and a kernel is a list of
# one or more steps. The step `("u", ("t", "b"))` computes the tensor `u` from the tensors `t` and `b`.
# A step may have any number of operands, or none. Each name is computed at most once, and before it is
# used. A name that no step computes is an input of the program.
#
# The dictionary `sizes` has the bytes of every tensor. The tuple `outputs` names the tensors that the
# caller needs afterwards. It may be empty, and it may name an input. Every step runs, even if nothing
# needs its result.
#
# - A kernel **reads** each tensor that it uses and does not compute itself. It reads that tensor once,
#   however often it uses it.
# - A kernel **writes** each tensor that it computes, if a later kernel uses that tensor or `outputs`
#   names it. It writes that tensor once, and writes nothing else.
#
# ```python
# >>> first, second = ("t", ("x", "b")), ("y", ("t",))
# >>> sizes = {"x": 400, "b": 40, "t": 400, "y": 400}
# >>> bytes_moved([[first], [second]], sizes, ("y",))  # two kernels
# 1640
# >>> bytes_moved([[first, second]], sizes, ("y",))  # one fused kernel
# 840
# ```


# %% exercise="bytes_moved"
def bytes_moved(kernels, sizes, outputs):
    ### BEGIN SOLUTION
    # From the last kernel back, `needed` holds every name that must be in memory because the
    # caller or a later kernel asks for it. Any other result can stay in registers.
    total, needed = 0, set(outputs)
    for steps in reversed(kernels):
        computed = {result for result, _ in steps}
        read = {name for _, operands in steps for name in operands} - computed
        total += sum(sizes[name] for name in read | (computed & needed))
        needed |= read
    return total
    ### END SOLUTION


# %% [markdown]
# ## Predict: the last block
#
# A kernel reads six scores in blocks of four. What is the sum of each block, and what is the maximum of
# each block? Answer in the form `[7, 7], [7, 7]`.


# %% exercise="predict_block_padding"
def predict_block_padding():
    ### BEGIN SOLUTION
    # The second block is -4, -6, 0, 0. The zeros do not change its sum, but they become its
    # maximum. A load for a maximum has to fill in -inf.
    return [-23, -10], [-2, 0]
    ### END SOLUTION


# %% [markdown]
# ## `softmax_step`
#
# Write one step of the online softmax, with a mask. Two numbers describe all the scores that have
# counted so far:
#
# - `largest` is their maximum.
# - `total` is the sum of `exp(score - largest)` over them.
#
# While no score has counted, `largest` is `-math.inf` and `total` is `0.0`.
#
# `block` is a list of one or more new scores, each between -1000 and 1000. `mask` is a list of as many
# booleans, and a score counts only where the mask is `True`. The mask may be `False` everywhere, even in
# the first block. Return the new `(largest, total)`.
#
# ```python
# >>> largest, total = softmax_step(1.0, 1.0, [2.0, 9.0], [True, False])
# >>> largest, round(total, 3)  # exp(1 - 2) + exp(2 - 2)
# (2.0, 1.368)
# ```


# %% exercise="softmax_step"
def softmax_step(largest, total, block, mask):
    ### BEGIN SOLUTION
    # exp(s - old) * exp(old - new) is exp(s - new), so one factor corrects every earlier term. No
    # argument of exp is above 0, so nothing overflows. The early return avoids -inf - -inf, which
    # is nan.
    scores = [score for score, counts in zip(block, mask, strict=True) if counts]
    if not scores:
        return largest, total
    new = max(largest, *scores)
    return new, total * math.exp(largest - new) + sum(math.exp(score - new) for score in scores)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# `a` and `b` are large, square, row-major matrices. A colleague measures that `a.add_(b.t())` is much
# slower than `a.add_(b)`, and says: "The transpose must be making a copy. Torch should just swap its two
# loops." In four or five sentences, say what really causes the extra time on a CPU, why swapping the
# loops does not help, what does help, and what the same layout does to a warp on a GPU.

# %% [markdown] written="explain_slow_transpose" points=2
# The transpose is a view and copies nothing, but the inner loop now moves through `b` a whole row at a
# time, so each step needs another cache line and uses only one element of it. The cache drops that line
# before the loop returns for the next element, so the same line is loaded many times. Swapping the loops
# only moves the problem to `a`, because the two operands have their stride of 1 on different axes. It
# helps to work in tiles whose lines all fit into the cache, or to store both matrices in the same order.
# On a GPU, the 32 threads of a warp read 32 different sectors of `b` where 4 would be enough for
# float32, so the reads are not coalesced.

# %% [markdown]
# That was the last one. [The cheat sheet](../../chapters/cheat-sheet.md) has the course on a page.
