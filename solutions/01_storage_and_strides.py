# %% [markdown]
# # Exercises 1: storage and strides
#
# These go with [chapter 1](../../chapters/01_storage_and_strides.ipynb). Several of them take plain
# integers and tuples, and no tensor at all: there you do the arithmetic that torch does.

# %%
import torch

from stridewise import check, hint, show, solution

# %% [markdown]
# ## Predict: a new tensor
#
# What are the strides of `x`, and in which slot is `x[1, 2, 3]`? Replace the `raise` line with a
# `return` of your answer, in the form `return (7, 7, 7), 7`.


# %% exercise="predict_new_strides"
def predict_new_strides():
    ### BEGIN SOLUTION
    # zeros is row-major, so each stride is the product of the sizes after it, whatever the dtype.
    # The slot is then 1 * 20 + 2 * 5 + 3 * 1.
    return (20, 5, 1), 33
    ### END SOLUTION


# %% [markdown]
# ## `element_offset`
#
# A tensor has the given `strides` and storage `offset`. Return the slot of its element at `index`.
# `strides` and `index` are tuples of the same length, which is 0 for a tensor with no axes. No
# number is negative.
#
# ```python
# >>> element_offset((4, 1), 5, (1, 2))
# 11
# ```


# %% exercise="element_offset"
def element_offset(strides, offset, index):
    ### BEGIN SOLUTION
    # Start at the first element, and take i steps along each axis. With no axes the sum is
    # empty, and the offset is all there is.
    return offset + sum(i * stride for i, stride in zip(index, strides, strict=True))
    ### END SOLUTION


# %% [markdown]
# ## `row_major_strides`
#
# Return the strides of a row-major tensor of this `shape`, as a tuple. `shape` is a tuple of any
# length, 0 included, and every size is at least 1. Nobody ever takes a step along an axis of size
# 1, so any integer is accepted as its stride. The tensor may have more than `2 ** 53` elements,
# which is too many to list, or to count exactly in a float.
#
# ```python
# >>> row_major_strides((2, 3, 4))
# (12, 4, 1)
# ```


# %% exercise="row_major_strides"
def row_major_strides(shape):
    ### BEGIN SOLUTION
    # From the last axis back, one step has to clear everything that we have passed so far.
    strides, block = [], 1
    for size in reversed(shape):
        strides.append(block)
        block *= size
    return tuple(reversed(strides))
    ### END SOLUTION


# %% [markdown]
# ## `index_of_slot`
#
# Go the other way. Return, as a tuple, the index of the element that a new, row-major tensor of
# this `shape` keeps in `slot`. `shape` has at least one axis, and `slot` is one of the tensor's.
#
# ```python
# >>> index_of_slot((2, 3, 4), 23)
# (1, 2, 3)
# ```


# %% exercise="index_of_slot"
def index_of_slot(shape, slot):
    ### BEGIN SOLUTION
    # Every stride but the last is a multiple of the last size, so the remainder by that size is
    # the last index. The quotient is the same puzzle with one axis fewer.
    index = []
    for size in reversed(shape):
        slot, i = divmod(slot, size)
        index.append(i)
    return tuple(reversed(index))
    ### END SOLUTION


# %% [markdown]
# ## Predict: elements and bytes
#
# Give three numbers, in the form `7, 7, 7`: `y.storage_offset()`, the bytes from `x.data_ptr()` to
# `y.data_ptr()`, and `y.untyped_storage().nbytes()`.


# %% exercise="predict_pointers"
def predict_pointers():
    ### BEGIN SOLUTION
    # y starts at x[2, 1], in slot 2 * 6 + 1, and a slot is 2 bytes wide. Its storage is still
    # the 30 slots that x was given.
    return 13, 26, 60
    ### END SOLUTION


# %% [markdown]
# ## `strides_from_bytes`
#
# Do the translation that `torch.from_numpy` does. `byte_strides` is a tuple of NumPy strides, of
# any length. An element takes `itemsize` bytes, which may be any positive integer. Return torch's
# strides as a tuple.
#
# Raise `ValueError` if any stride is negative, or is not a whole number of elements. (One field of
# an array of records can have such a stride.)
#
# ```python
# >>> strides_from_bytes((32, 8), 8)
# (4, 1)
# ```


# %% exercise="strides_from_bytes"
def strides_from_bytes(byte_strides, itemsize):
    ### BEGIN SOLUTION
    # Torch steps forwards in whole slots. A step of 0 is one of those, so it may pass.
    if any(stride < 0 or stride % itemsize for stride in byte_strides):
        raise ValueError(f"torch cannot take steps of {byte_strides} bytes")
    return tuple(stride // itemsize for stride in byte_strides)
    ### END SOLUTION


# %% [markdown]
# ## Predict: who sees the write?
#
# What do `a`, `b` and `c` hold at the end? Answer in the form `[7, 7, 7], [7, 7, 7], [7, 7]`.


# %% exercise="predict_aliases"
def predict_aliases():
    ### BEGIN SOLUTION
    # All three begin on one storage, and c's writes land in its slots 1 and 2. The sum gives the
    # name b a storage of its own, just before the last write.
    return [1, 0, 0], [2, 13, 14], [0, 0]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `update_average_`
#
# A trainer keeps a running average of a model's weights, and the evaluation code holds that same
# `average` tensor. This function returns the right numbers, yet evaluation never improves.
#
# ```python
# def update_average_(average, weights, decay):
#     average = decay * average + (1 - decay) * weights
#     return average
# ```
#
# Write a version that stores the new values in `average`, and returns it. The two tensors have the
# same shape and dtype and do not overlap, and `decay` is a float with `0 <= decay <= 1`.
#
# ```python
# >>> average = torch.tensor([4.0, 8.0])
# >>> _ = update_average_(average, torch.tensor([0.0, 4.0]), 0.75)
# >>> average
# tensor([3., 7.])
# ```


# %% exercise="update_average_"
def update_average_(average, weights, decay):
    ### BEGIN SOLUTION
    # An assignment moves only the local name. copy_ writes into the slots that the caller's
    # tensor describes, and returns that tensor. A real trainer calls this under torch.no_grad(),
    # or the average would collect the gradient history of every step.
    return average.copy_(decay * average + (1 - decay) * weights)
    ### END SOLUTION


# %% [markdown]
# ## `compact_copy`
#
# Return a copy of `x` that is safe to keep and cheap to save: the same shape and values, in
# row-major order, in a storage of exactly that size. `x` may have any dtype, and any number of
# axes, or none.
#
# ```python
# >>> y = compact_copy(torch.arange(1000)[10:13])
# >>> y, y.untyped_storage().nbytes()
# (tensor([10, 11, 12]), 24)
# ```


# %% exercise="compact_copy"
def compact_copy(x):
    ### BEGIN SOLUTION
    # clone always allocates, and only as much as the elements need. Left to itself it would keep
    # the stored order of a transpose, so we name the order that we want. With gradients on, a
    # clone would also keep its history, and all that this has saved: detach lets go of that.
    return x.detach().clone(memory_format=torch.contiguous_format)
    ### END SOLUTION


# %% [markdown]
# ## Predict: two clones
#
# What are the strides and the storage offset of `a`, and then those of `b`? Answer in the form
# `(7, 7), 7, (7, 7), 7`.


# %% exercise="predict_clones"
def predict_clones():
    ### BEGIN SOLUTION
    # The slice has shape (3, 4), and its clone closes the gaps and starts at slot 0. The
    # transpose has no gaps, so its clone keeps its strides.
    return (4, 1), 0, (1, 6), 0
    ### END SOLUTION


# %% [markdown]
# ## `bytes_kept_alive`
#
# Write the tool that finds the chapter's memory leak. Return the number of bytes of storage that
# the list `tensors` keeps alive. A storage counts in full, and once, however many of the tensors
# are on it. The tensors may have any dtypes, which may differ even on one storage. The list may be
# empty, and so may a tensor. Different storages do not overlap, and no tensor has a gradient
# history.
#
# ```python
# >>> x = torch.zeros(100)  # 400 bytes
# >>> bytes_kept_alive([x[:2], x[50:], torch.zeros(3)])
# 412
# ```


# %% exercise="bytes_kept_alive"
def bytes_kept_alive(tensors):
    ### BEGIN SOLUTION
    # The storage pointer is the same for every tensor on a storage, whatever its offset, so a
    # dictionary with that key meets each storage once.
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
    ### END SOLUTION


# %% [markdown]
# ## `element_slots`
#
# Return a list of the slot of every element of a tensor with this layout, in reading order. `shape`
# and `strides` are tuples of the same length. Every size is at least 1, and no stride is negative.
# A tensor with no axes has one element. A slot that several elements use is listed each time.
#
# ```python
# >>> element_slots((2, 3), (1, 4), 5)
# [5, 9, 13, 6, 10, 14]
# ```


# %% exercise="element_slots"
def element_slots(shape, strides, offset):
    ### BEGIN SOLUTION
    # Add one term of the formula at a time: each slot so far becomes the start of a run along
    # the next axis. The axis that is added last moves fastest.
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    return slots
    ### END SOLUTION


# %% [markdown]
# ## `shares_elements`
#
# Return `True` if some element of `a` is at the address of some element of `b`, and `False` if not.
# They have the same dtype, and any shapes, even one with no elements. They may or may not be on the
# same storage, and two storages may cover the same memory, as those of `from_numpy` can. They may be
# on a GPU, where NumPy cannot look. You may call the functions that you wrote above.
#
# ```python
# >>> x = torch.arange(8)
# >>> shares_elements(x[:5], x[3:]), shares_elements(x[::2], x[1::2])
# (True, False)
# ```


# %% exercise="shares_elements"
def shares_elements(a, b):
    ### BEGIN SOLUTION
    # A slot number means something only within its storage, but a byte address means the same
    # everywhere. data_ptr() already includes the offset.
    def addresses(t):
        found = {t.data_ptr()}
        for size, stride in zip(t.shape, t.stride(), strict=True):
            step = stride * t.element_size()
            found = {address + i * step for address in found for i in range(size)}
        return found

    return not addresses(a).isdisjoint(addresses(b))
    ### END SOLUTION


# %% [markdown]
# ## `recover_layout`
#
# Undo `element_slots`. You get a `shape`, and the list `slots` with one slot for each element, in
# reading order. Return `(strides, offset)` for a tensor whose elements lie in exactly those slots,
# or `None` if torch can have no such tensor.
#
# `shape` has at least one axis, and every size is at least 1. A stride may be 0, but not negative.
# Any integer is accepted as the stride of a size-1 axis.
#
# ```python
# >>> recover_layout((2, 3), [5, 9, 13, 6, 10, 14])
# ((1, 4), 5)
# >>> print(recover_layout((4,), [0, 1, 4, 5]))
# None
# ```
#
# This is the question behind the whole course. If the answer is a layout, those elements can be had
# for nothing. If it is `None`, somebody has to copy them.


# %% exercise="recover_layout"
def recover_layout(shape, slots):
    ### BEGIN SOLUTION
    # There is only one candidate: the first element gives the offset, and one step along each
    # axis gives its stride. We grow what it predicts from the last axis back, and compare.
    strides, predicted = [], slots[:1]
    for size in reversed(shape):
        stride = slots[len(predicted)] - slots[0] if size > 1 else 0
        predicted = [slot + i * stride for i in range(size) for slot in predicted]
        strides.insert(0, stride)
    if predicted != slots or min(strides) < 0:
        return None
    return tuple(strides), slots[0]
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A colleague takes one row from each of many large activations with `rows.append(h[0].detach())`,
# and runs out of memory. "It cannot be the rows. I added up their `nbytes`, and `id()` shows that
# they are separate objects from `h`." In three or four sentences, say what is holding the memory,
# why neither test shows it, what to measure instead, and how to fix the line.

# %% [markdown] written="explain_slice_keeps_parent" points=2
# `h[0]` and `detach()` make new tensors on the storage of `h`, and a storage stays alive, all of
# it, for as long as any tensor uses it. `nbytes` only multiplies a tensor's own number of elements
# by their size, and `id()` identifies the tensor object, so neither looks at the storage.
# `untyped_storage().nbytes()` shows what a row really holds. `h[0].detach().clone()` gives the row
# a storage of its own size, and lets the large one be freed; the `detach()` has to stay, or the
# clone's gradient history could still hold `h`.

# %% [markdown]
# Next: [chapter 2, views](../../chapters/02_views.ipynb).
