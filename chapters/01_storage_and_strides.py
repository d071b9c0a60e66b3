# %% [markdown]
# # 1. Storage and strides
#
# You have a table of a million numbers. You keep four of them, throw the table away, and save the
# four. How large is the file?
#
# Decide, then run the cell: click on it and press Shift+Enter.

# %%
import contextlib
import io

import numpy as np
import torch

from stridewise import CheckFailed, check, explore, show
from stridewise.props import expect_error, plot_bars, sample_image, show_images


def saved_megabytes(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    return round(file.tell() / 1e6, 1)


table = torch.ones(1000, 1000)
four = table[0, :4]
del table

print(four)
print(saved_megabytes(four), "MB")

# %% [markdown]
# Four megabytes for four numbers. Nothing is broken: a tensor is not the box of numbers that it
# appears to be when you print it.
#
# By the end of this chapter you will be able to find any element of any tensor in memory, tell
# whether a write to one tensor can change another, and say how much memory a tensor really holds.
# It takes about 40 minutes. Whenever you read **Predict**, commit to an answer before you run the
# cell. Being wrong is the quickest way through this course.
#
# ## Memory is one long row
#
# Memory has no rows and columns. It is a line of numbered places. So torch keeps a tensor's numbers
# in one flat block, its **storage**, and we call each place in that block a **slot**.
#
# `show` draws both sides: the tensor as you index it, and under it the storage.

# %%
x = torch.tensor([[10, 11, 12, 13], [20, 21, 22, 23], [30, 31, 32, 33]])
show(x)

# %% [markdown]
# Every element is labelled with its slot, and has the same colour there. The storage holds the
# first row, then the second, then the third. Nothing in it marks where a row ends.
#
# That knowledge is in the tensor, which is only a small description of how to read a storage. Its
# **layout** has three parts, and this helper prints them.


# %%
def layout(t):
    print(f"shape {tuple(t.shape)}, strides {t.stride()}, offset {t.storage_offset()}")


layout(x)

# %% [markdown]
# You know the shape: the size of each **axis** (torch's documentation says "dimension"). The other
# two are the subject of this course.
#
# ## A stride is a step
#
# Put a finger on 21 in the picture. One column to the right is 22, which is 1 slot further on. One
# row down is 31, which is 4 slots further on. It is the same wherever you start.
#
# Those two numbers are the strides, (4, 1). The **stride** of an axis is the number of slots that
# you move when that axis's index goes up by one. To reach `x[i, j]` from the first element, take
# `i` steps of 4 and `j` steps of 1.
#
# **Predict** the slot of `x[2, 1]`. The list below is the storage, copied from the picture.

# %%
stored = [10, 11, 12, 13, 20, 21, 22, 23, 30, 31, 32, 33]

slot = 2 * x.stride(0) + 1 * x.stride(1)
print(f"slot {slot} holds {stored[slot]}, and x[2, 1] is {x[2, 1]}")

# %% [markdown] section="row-major"
# ## A new tensor is row-major
#
# Read a tensor with the last index moving fastest, as you read a page. Call that its **reading
# order**. A new tensor is stored in reading order with no gaps, which is called **row-major**, or
# **packed**. (`show` uses torch's word for it, "contiguous". Chapter 3 has the fine print.)
#
# That fixes the strides. A step along the last axis is one slot. A step along any other axis has to
# pass over one whole block of the axes after it, so **its stride is the product of the sizes after
# it**.
#
# To make examples we will borrow three tools that chapter 2 explains: `.view(...)`, slices, and
# `.t()`. For now, `torch.arange(24).view(2, 3, 4)` is just a way to get a tensor of that shape in
# which every value is the number of its own slot.
#
# **Predict** its three strides.

# %%
cube = torch.arange(24).view(2, 3, 4)
show(cube)

# %% [markdown]
# The strides are $3 \cdot 4$, $4$ and $1$. The first size, 2, appears in none of them: it says how
# many steps you may take, and nothing about their length.
#
# The same arithmetic runs backwards. `argmax` returns a position in reading order, which in a new
# tensor is a slot. To get an index from it, ask how many whole strides fit, longest first.

# %%
heat = torch.zeros(5, 7)
heat[3, 2] = 1

position = heat.argmax().item()
print("position", position, "is at", divmod(position, heat.stride(0)))

# %% [markdown] section="formula"
# ## The address formula
#
# A tensor need not begin at slot 0. Its **offset** is the slot of its first element. Here is a
# slice of `x`: the last two rows, without the first column.
#
# **Predict** its offset and its strides.

# %%
part = x[1:, 1:]
show(x, part)

# %% [markdown]
# There is only one storage in the picture. No number was copied: `part` is a second description of
# the same slots. It starts at slot 5. Its rows have three elements, yet a step down is still 4
# slots, because the numbers have not moved. **You cannot tell the strides from the shape.**
#
# Start at the offset, take the steps, and you have the **address formula**:
#
# $$\text{slot} = \text{offset} + i_0 \cdot \text{stride}_0 + i_1 \cdot \text{stride}_1 + \dots$$
#
# The shape is not in it. The shape only says how far each index may run. Let us rebuild `part` from
# the plain list, with nothing but its layout.


# %%
def read_matrix(stored, shape, strides, offset):
    return [
        [stored[offset + i * strides[0] + j * strides[1]] for j in range(shape[1])]
        for i in range(shape[0])
    ]


print(read_matrix(stored, shape=(2, 3), strides=(4, 1), offset=5))
print(part.tolist())

# %% [markdown]
# Now change the description and leave the storage alone. **Predict** what each of these reads.

# %%
print(read_matrix(stored, shape=(3, 2), strides=(4, 2), offset=0))
print(read_matrix(stored, shape=(4, 3), strides=(1, 4), offset=0))
print(read_matrix(stored, shape=(2, 4), strides=(0, 1), offset=4))

# %% [markdown]
# Every second column, the transpose, and one row twice. A longer stride skips slots, swapped
# strides swap the axes, and a stride of 0 stays where it is. Torch's own transpose is no more than
# that:

# %%
show(x, x.t())

# %% [markdown]
# A wrong stride reads the wrong numbers, and nothing complains. Here is a picture 128 pixels wide,
# read from one list three times. If you have ever seen an image come out slanted, this was why.

# %%
pixels = sample_image()[2].flatten().tolist()  # the blue channel, as one plain list

show_images(
    {
        f"row stride {step}": torch.tensor(read_matrix(pixels, (94, 128), (step, 1), 0))
        for step in (127, 128, 130)
    }
)

# %% [markdown]
# In JupyterLab the next picture is live. Type a shape, strides and an offset, and point at an
# element to see its slot. Can you get the last column? The elements 10, 21 and 32? What happens when
# the formula runs off the end of the storage?

# %%
explore(x)

# %% [markdown] section="bytes"
# ## Elements and bytes
#
# Strides and offsets count *elements*. Memory is addressed in *bytes*, and the dtype says how many
# bytes an element takes.
#
# **True or false?** A float64 tensor has strides twice as long as a float32 one of the same shape.

# %%
for dtype in (torch.uint8, torch.float32, torch.float64):
    t = torch.zeros(3, 4, dtype=dtype)
    print(f"{dtype!s:14} strides {t.stride()}, {t.numel()} x {t.element_size()} = {t.nbytes} bytes")

# %% [markdown]
# False: the slots get wider, and their numbers stay the same. The storage itself does not even know
# the dtype. That is why torch calls it `untyped_storage()`, and why it measures itself in bytes.

# %%
small = torch.tensor([1, 2, 259], dtype=torch.int16)
print(small.untyped_storage().nbytes(), "bytes:", small.untyped_storage().tolist())

# %% [markdown]
# Each int16 is two bytes, the low one first: $259 = 3 + 1 \cdot 256$.
#
# Two methods give real memory addresses, and they are easy to confuse:
#
# | Call | The address of |
# |---|---|
# | `t.untyped_storage().data_ptr()` | slot 0 of the storage: the **storage pointer** |
# | `t.data_ptr()` | the first element of `t` |
#
# Addresses change from run to run, so we print only their differences. `x` holds int64, at 8 bytes
# an element. **Predict** the three numbers.

# %%
start = x.untyped_storage().data_ptr()

print(part.untyped_storage().data_ptr() - start)
print(part.data_ptr() - start)
print(part[1, 2].data_ptr() - start)

# %% [markdown] section="overlap"
# `part` has the storage pointer of `x`. Its first element is in slot 5, which is 40 bytes in.
# `part[1, 2]` is in slot $5 + 1 \cdot 4 + 2 \cdot 1 = 11$, which is 88 bytes in. So
#
# $$\text{address} = \text{storage pointer} + \text{slot} \cdot \text{element size}$$
#
# ## Sharing a storage is not overlapping
#
# Two tensors **overlap** when some element of one is at the address of some element of the other.
# Then a write to one shows in both.

# %%
line = torch.zeros(8, dtype=torch.int64)
front, back = line[:5], line[3:]
front.fill_(7)  # a method whose name ends in _ writes into the storage
show(front, back)

# %% [markdown]
# How would you test for that? Comparing `data_ptr()` is no good: these two overlap, and they begin
# at different addresses. Many tutorials compare the storage pointers.
#
# **True or false?** If two tensors have the same storage pointer, a write to one changes the other.


# %%
def same_storage(a, b):
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


line = torch.zeros(8, dtype=torch.int64)
evens, odds = line[::2], line[1::2]
evens.fill_(7)
print("same storage:", same_storage(evens, odds))
show(evens, odds)

# %% [markdown]
# False. These two share a storage, and each even begins before the other ends, yet they have no
# slot in common. `same_storage` answers "was a copy made?". Whether two tensors overlap is a
# question about every address, and one of the exercises.
#
# It has a blind spot too. A storage of no bytes has no address, so unrelated empty tensors look as
# if they shared one.

# %%
print(same_storage(torch.zeros(0), torch.ones(2, 0)))

# %% [markdown] section="aliases"
# ## Names, aliases and copies
#
# There are three layers: a Python *name* points at a *tensor*, and a tensor describes a *storage*.
# "Copying" can make a new one of any of the three.
#
# `detach()` returns the tensor without its gradient history, and `clone()` is torch's copy.
# **Predict** both columns for each row.

# %%
a = torch.zeros(3)

for call, b in {"a": a, "a.detach()": a.detach(), "a[:]": a[:], "a.clone()": a.clone()}.items():
    print(f"b = {call:11} same id: {id(a) == id(b)!s:6} same storage: {same_storage(a, b)}")

# %% [markdown]
# The two middle rows are **aliases**: new tensors on the old storage. `id()` and `is` look at the
# tensor, so they cannot see that. Note `a[:]` in particular. It copies a Python list, but not a
# tensor.
#
# **Find the bug.** This loop keeps the best weights that it has seen. The loss is lowest after the
# second step, when the weights are all 2.

# %%
weights = torch.zeros(3)
lowest = float("inf")

for loss in [0.9, 0.4, 0.6, 0.8]:
    weights += 1  # an optimiser writes into the storage, as this does
    if loss < lowest:
        lowest, best = loss, weights.detach()

print(best)

# %% [markdown]
# `best` is an alias, so it went on training. A snapshot needs a storage of its own:
# `weights.detach().clone()`. The same trap waits in `best = model.state_dict()`, which is a
# dictionary of aliases.

# %%
model = torch.nn.Linear(3, 2)
print(same_storage(model.state_dict()["weight"], model.weight))

# %% [markdown]
# **True or false?** `copy_` is another way to make a safe copy.

# %%
original = torch.tensor([1, 2, 3])
backup = original.detach()
backup.copy_(torch.tensor([7, 8, 9]))
print(original)

# %% [markdown]
# False. `target.copy_(source)` makes nothing. It writes the values of `source` into the slots that
# `target` already has, and every alias of `target` sees them. That is just what you want when
# others hold the tensor, as an optimiser holds a model's weights. An assignment with `=` would only
# move your own name.

# %%
mine = torch.zeros(3)
theirs = mine

mine = mine + 1
print("after mine = mine + 1:     ", theirs)

mine = theirs
mine.copy_(mine + 1)
print("after mine.copy_(mine + 1):", theirs)

# %% [markdown] section="parent"
# `mine += 1` and `mine.add_(1)` write into the storage as well. Such operations are called **in
# place**.
#
# ## A slice keeps its whole parent
#
# Now the opening puzzle. `del table` removed a name. But a storage is freed whole or not at all,
# and it lives for as long as any tensor describes any part of it. `nbytes` will not warn you: it
# only multiplies the number of elements by their size.

# %%
print("four.nbytes:", four.nbytes)
print("its storage:", four.untyped_storage().nbytes())

# %% [markdown]
# `torch.save` writes whole storages, so that tensors which shared one still do after loading. The
# cure is a copy. `clone()` allocates a storage with room for the elements and no more.

# %%
print("four.detach():", saved_megabytes(four.detach()), "MB")
print("four.clone(): ", saved_megabytes(four.clone()), "MB")

# %% [markdown]
# **Find the bug.** A language model gives 512 vectors for each document, and we keep only the
# first. That is 1 kB a document, yet on a large data set the job runs out of memory.


# %%
def encode(document):
    return torch.full((512, 256), float(document))  # stands in for the model


kept = [encode(document)[0] for document in range(20)]

# %% [markdown]
# Each kept row holds on to the other 511. These storages are all different, so we can add them up.

# %%
cloned = [row.clone() for row in kept]

plot_bars(
    {
        "what nbytes reports": sum(row.nbytes for row in kept) / 1000,
        "held by the slices": sum(row.untyped_storage().nbytes() for row in kept) / 1000,
        "held by their clones": sum(row.untyped_storage().nbytes() for row in cloned) / 1000,
    },
    "kB",
    "Twenty rows of 256 floats",
)

# %% [markdown]
# > A small piece of a large tensor that you mean to keep, or to save, should be cloned.
#
# **True or false?** A clone is always row-major.

# %%
layout(part.clone())
layout(x.t().clone())
layout(x.t().clone(memory_format=torch.contiguous_format))

# %% [markdown] section="numpy"
# False. `clone()` drops the offset and closes the gaps, but a transpose stays stored column by
# column. The `memory_format` in the last line asks for row-major order.
#
# ## NumPy uses the same formula
#
# A NumPy array is also a block of memory with a shape and strides. So the two libraries can hand
# data to each other without copying it: they only translate the description. NumPy counts its
# strides in *bytes*.
#
# **Predict** the strides of the array.

# %%
print("torch:", x.stride())
print("NumPy:", x.numpy().strides)

# %% [markdown]
# In the other direction there are three calls that look alike. **Predict** which of them see a
# later write to the array.

# %%
array = np.zeros(3, dtype=np.float32)
made = {
    "torch.from_numpy(array)": torch.from_numpy(array),
    "torch.as_tensor(array)": torch.as_tensor(array),
    "torch.tensor(array)": torch.tensor(array),
}
array[0] = 9

for call, tensor in made.items():
    print(f"{call:24}", tensor)

# %% [markdown]
# Only `torch.tensor` copies. If a data loader refills one array for every batch, tensors from the
# other two calls change under you.
#
# Borrowed memory is also where `same_storage` fails the other way. Each `from_numpy` wraps a storage
# round whatever it is given, so two *different* storages can cover the same bytes. Only addresses
# tell the whole truth.

# %%
whole, tail = torch.from_numpy(array), torch.from_numpy(array[1:])
tail[0] = 5
print("same storage:", same_storage(whole, tail))
print("same address:", whole[1].data_ptr() == tail[0].data_ptr(), whole)

# %% [markdown]
# One kind of description cannot be translated. NumPy mirrors an array without a copy: it starts at
# the last column and steps *backwards*. The formula has no objection, as our own reader shows.

# %%
print(read_matrix(stored, shape=(3, 4), strides=(4, -1), offset=3))

mirrored = x.numpy()[:, ::-1]
print("NumPy's strides:", mirrored.strides)

# %% [markdown]
# But torch has no negative strides. You will meet this error after a flip augmentation, or after
# turning BGR into RGB with `[..., ::-1]`. A copy of the array has ordinary strides again.

# %%
with expect_error(ValueError):
    torch.from_numpy(mirrored)

layout(torch.from_numpy(mirrored.copy()))

# %% [markdown]
# (`expect_error` prints an error that we caused on purpose, and lets the notebook carry on.)
#
# ## How the exercises are checked
#
# Each chapter has a notebook of exercises. You write a function, and the cell under it calls
# `check`. In this subject a wrong answer often has the right values, so `check` also looks at where
# every element lives. It tries your function on many layouts: with an offset, with gaps, transposed.
#
# One exercise asks for a copy in a storage of its own. Here is a wrong answer to it.


# %%
def compact_copy(x):
    return x.detach()


with contextlib.suppress(CheckFailed):  # a failed check raises, which would stop this notebook
    check("compact_copy", compact_copy)

# %% [markdown]
# You get what went wrong, and a small input on which it did, as code that you can paste into a cell.
# When you are stuck, `hint("compact_copy")` gives one more step each time you call it. Other
# exercises are *predictions*: you work out a layout in your head and write down the numbers.
#
# ## Recap
#
# | You write | New tensor? | New storage? | A later write to `a` shows in `b`? |
# |---|---|---|---|
# | `b = a` | no | no | yes |
# | `b = a.detach()`, `a[:]`, `a.t()` | yes | no | yes |
# | `b = a[2:5]` | yes | no, and all of it stays alive | where they overlap |
# | `b = a.clone()` | yes | yes, of just the right size | no |
# | `b.copy_(a)` | no | no: it writes into `b`'s | no, unless they overlapped before |
# | `b = torch.from_numpy(a)` | yes | one that borrows the array's memory | yes |
#
# - A tensor is a shape, strides, an offset and a dtype, laid over a storage.
# - In a new tensor, each stride is the product of the sizes after it. In others it can be anything
#   from 0 up.
# - Torch counts strides and offsets in elements. Pointers, storage sizes and NumPy's strides are in
#   bytes.
#
# If you keep one thing, keep this. The element at index $(i_0, i_1, \dots)$ lives in the slot
#
# $$\text{offset} + i_0 \cdot \text{stride}_0 + i_1 \cdot \text{stride}_1 + \dots$$
#
# Now do [the exercises](../exercises/01_storage_and_strides/01_storage_and_strides.ipynb). Then
# [chapter 2, views](02_views.ipynb) gets every slice and transpose out of that one line.
