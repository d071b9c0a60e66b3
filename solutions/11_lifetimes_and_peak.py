# %% [markdown]
# # Exercises 11: lifetimes and peak
#
# These go with [chapter 11](../../chapters/11_lifetimes_and_peak.ipynb). Most exercises have a
# memory limit for one large input, which the contract describes. To see what the check sees, build
# that input and call your answer inside `measure()`.
#
# Your answer must not change an argument's `requires_grad` or its `grad`. Where gradients are
# checked, some arguments may require a gradient while the others do not. Remarks about CUDA, in the
# hints and in our solutions, were read in torch's source and documentation, and were not measured
# on a GPU.

# %%
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from stridewise import check, hint, measure, show, solution, trace

# %% [markdown]
# ## Predict: which storages are alive?
#
# A weak reference does not keep its object alive, and gives `None` once the object has been freed.
# What is `alive`? Answer with a list of four values, each `True` or `False`.


# %% exercise="predict_alive"
def predict_alive():
    ### BEGIN SOLUTION
    # a[0, 0] is a view. c[1:] is already contiguous, so contiguous() returns that same view.
    # Flattening a transpose makes a copy, and so does indexing with a list.
    return [True, False, True, False]
    ### END SOLUTION


# %% [markdown]
# ## `bell_curve`
#
# `x` has shape `(N, D)`, `center` has shape `(D,)` and the same dtype, and `width` is a Python
# float that is at least 0.001. Return `exp(-(((x - center) / width) ** 2))`. The memory limit allows
# only one new tensor of the size of `x`. Nothing here needs a gradient.
#
# ```python
# >>> bell_curve(torch.tensor([[1.0, 5.0]]), torch.tensor([1.0, 3.0]), 2.0)
# tensor([[1.0000, 0.3679]])
# ```


# %% exercise="bell_curve"
def bell_curve(x, center, width):
    ### BEGIN SOLUTION
    # The subtraction makes the only new tensor. No other code uses that tensor, so every later step
    # may overwrite it.
    return (x - center).div_(width).square_().neg_().exp_()
    ### END SOLUTION


# %% [markdown]
# ## `plan_peak`
#
# A compiler can work out the peak memory of a program before the program runs. Here a program is
# described by two non-empty tuples of the same length, `sizes` and `reads`. Step `i` makes tensor
# `i`, and reads the earlier tensors whose numbers are in the tuple `reads[i]`. That tuple may be
# empty, and it may name the same tensor twice.
#
# - If `sizes[i]` is positive, tensor `i` has a new storage of that many bytes.
# - If it is 0, tensor `i` is a view of the one tensor that the step reads, which may be a view too.
# - A tensor is dropped when the last step that reads it has finished. If no step reads it, it is
#   dropped when its own step has finished.
# - A storage is freed when every tensor on it has been dropped.
#
# Return the largest number of bytes that are alive during any step.
#
# ```python
# >>> plan_peak((8, 4, 6), ((), (0,), (1,)))  # 8, then 8 + 4, then 4 + 6
# 12
# >>> plan_peak((8, 0, 6), ((), (0,), (1,)))  # the view keeps the 8 alive
# 14
# ```


# %% exercise="plan_peak"
def plan_peak(sizes, reads):
    ### BEGIN SOLUTION
    # Only storages take memory. A storage belongs to the step that made it. It stays alive until
    # the last step that makes or reads a tensor on it.
    owners, last_step = [], {}
    for step, size in enumerate(sizes):
        owners.append(step if size else owners[reads[step][0]])
        for tensor in (step, *reads[step]):
            last_step[owners[tensor]] = step
    return max(
        sum(sizes[owner] for owner, last in last_step.items() if owner <= step <= last)
        for step in range(len(sizes))
    )
    ### END SOLUTION


# %% [markdown]
# ## `nearest_distances`
#
# `queries` has shape `(N, D)`, and `points` has shape `(M, D)` and the same dtype. For each query,
# find the squared Euclidean distances to its `k` nearest points, smallest first, and return them as
# `(N, k)`. Here `1 <= k <= M`. You can use `topk` or `sort` to select the smallest distances. All
# coordinates are from -16 to 16, so you may also expand `(q - p) ** 2` into three terms.
#
# All `N * M` distances together do not fit in the memory limit. The limit allows several tensors
# that hold the distances of `chunk` queries. `chunk` is at least 1, and it does not have to divide
# `N`.
#
# ```python
# >>> points = torch.tensor([[0.0], [4.0], [10.0]])
# >>> nearest_distances(torch.tensor([[1.0], [9.0], [4.0]]), points, k=2, chunk=2).tolist()
# [[1.0, 9.0], [1.0, 25.0], [0.0, 16.0]]
# ```


# %% exercise="nearest_distances"
def nearest_distances(queries, points, k, chunk):
    ### BEGIN SOLUTION
    # topk returns a small tensor with its own storage, so the distances of each chunk are freed
    # before the next chunk starts. A slice of the sorted distances would keep them all alive. We
    # subtract before we square, because that stays accurate for points far from the origin too.
    def nearest(rows):
        return (rows[:, None] - points).square().sum(-1).topk(k, largest=False).values

    return torch.cat([nearest(rows) for rows in queries.split(chunk)])
    ### END SOLUTION


# %% [markdown]
# ## Predict: what does the graph keep?
#
# For each of the five operations, is the storage of `h` still alive while `loss` is? Answer with a
# list of five values, each `True` or `False`.


# %% exercise="predict_kept_by_graph"
def predict_kept_by_graph():
    ### BEGIN SOLUTION
    # An addition saves nothing, sin saves its input, and exp saves its result. square saves a view
    # of h, which keeps the whole storage alive. After detach, nothing is recorded.
    return [False, True, False, True, False]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `recent_totals`
#
# `x` has shape `(T, D)`, `gain` has shape `(D,)` and the same dtype, and `1 <= n <= T`. The
# function below returns the last `n` running totals of the rows of `x`, each multiplied by `gain`.
# The result is tiny, and the author even called `contiguous()`. But in training, every call keeps a
# storage as large as `x` alive.
#
# ```python
# def recent_totals(x, gain, n):
#     return x.cumsum(0)[-n:].contiguous() * gain
# ```
#
# Fix it. You may make a temporary of the size of `x`, if it is freed when the call returns.
#
# ```python
# >>> recent_totals(torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([10.0]), 2).tolist()
# [[30.0], [60.0]]
# ```


# %% exercise="recent_totals"
def recent_totals(x, gain, n):
    ### BEGIN SOLUTION
    # The product saves its left operand for the gradient of gain. A slice of whole rows is already
    # contiguous, so only a clone gives it a storage of its own. Neither clone nor cumsum saves a
    # tensor.
    return x.cumsum(0)[-n:].clone() * gain
    ### END SOLUTION


# %% [markdown]
# ## Predict: saved bytes
#
# `saved_bytes` adds up the different storages that autograd saves in a small network, including the
# storages of `x` and of the weights. Every tensor is float32. What are `a`, `b` and `c`? Answer in
# the form `7, 7, 7`.


# %% exercise="predict_saved_bytes"
def predict_saved_bytes():
    ### BEGIN SOLUTION
    # The first product saves x (160 bytes), and the second saves the activation's result (320) and
    # its own weight (64). ReLU saves that same result, but GELU adds its input (320). With the
    # first layer frozen, only the second weight gets a gradient. That needs only the activation's
    # result (320).
    return 544, 864, 320
    ### END SOLUTION


# %% [markdown]
# ## `pooled_relu`
#
# `x` has shape `(N, D)`, `weight` has shape `(D, H)` and `bias` has shape `(H,)`, all of one dtype.
# Return `(x @ weight + bias).relu().mean(0)`, of shape `(H,)`. The graph of that expression keeps 4
# bytes for each of the `N * H` float32 activations. Write a version whose graph keeps less than 2
# bytes for each.
#
# No element of `x @ weight + bias` is closer to 0 than 0.0001.
#
# ```python
# >>> x, weight = torch.tensor([[1.0], [-3.0]]), torch.tensor([[1.0, -1.0]])
# >>> pooled_relu(x, weight, torch.tensor([1.0, 0.0]))
# tensor([1.0000, 1.5000])
# ```


# %% exercise="pooled_relu"
def pooled_relu(x, weight, bias):
    ### BEGIN SOLUTION
    # The backward pass only has to know which elements were positive. where saves just its
    # condition, at one byte for each element, and h is freed when the call returns. This helps
    # because mean saves nothing. If a trained linear layer came next, that layer would save the
    # result anyway, and the mask would only add memory.
    h = x @ weight + bias
    return torch.where(h > 0, h, 0).mean(0)
    ### END SOLUTION


# %% [markdown]
# ## Predict: a second backward pass
#
# For each of the four losses, does the second `backward` work? Answer with a list of four words, each
# `"fine"` or `"raises"`.


# %% exercise="predict_second_backward"
def predict_second_backward():
    ### BEGIN SOLUTION
    # backward frees the saved tensors, unless you pass retain_graph=True. The product and relu each
    # need a saved tensor again. The addition saved nothing, so it can run twice.
    return ["raises", "fine", "fine", "raises"]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `validation_loss`
#
# The function below computes the validation loss of a tiny language model. `table` has shape
# `(V, D)`, with one row for each word. `texts` is a non-empty list of 1-D tensors of word numbers.
# Their lengths may differ, and each length is at least 2. The training fits in memory, but this
# function then runs out of memory.
#
# ```python
# def validation_loss(texts, table):
#     total = 0
#     for ids in texts:
#         total += F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:])
#     return (total / len(texts)).item()
# ```
#
# The product gives a *score* for each word that could come next, and `F.cross_entropy` turns the
# scores into the mean loss of one text. Return the same number as this function does, as a Python
# float or a 0-dim tensor. The peak must not grow with the number of texts. Training continues
# afterwards, and `table` may or may not require a gradient. The scores range from -1,000 to 1,000.
#
# ```python
# >>> table = torch.zeros(2, 1, requires_grad=True)  # two words with equal scores
# >>> round(float(validation_loss([torch.tensor([0, 1, 1]), torch.tensor([1, 0])], table)), 3)
# 0.693
# ```


# %% exercise="validation_loss"
def validation_loss(texts, table):
    ### BEGIN SOLUTION
    # The total kept the graph of every text alive. Under no_grad no graph is recorded, so the
    # scores of each text are freed before the next text starts. item() is called only once, because
    # on CUDA each call waits for the GPU.
    total = 0
    with torch.no_grad():
        for ids in texts:
            total += F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:])
    return (total / len(texts)).item()
    ### END SOLUTION


# %% [markdown]
# ## `pair_scores`
#
# A recommender system has a `table` of shape `(V, D)`, with one row for every user and every item.
# `left` and `right` have shape `(N,)` and hold row numbers from 0 to `V - 1`, which may repeat.
# Return the `(N,)` dot products of `table[left[n]]` and `table[right[n]]`.
#
# The table fills most of the memory, so there is no room for a second tensor of its size, in the
# forward pass or in the backward pass. The gradient counts too. It must have the right values, but
# it does not have to be a dense tensor.
#
# In real training, this saves memory only with an optimizer that keeps no dense state, such as
# `SGD` with its default settings. `SparseAdam` keeps two tensors of the size of the table.
#
# ```python
# >>> table = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
# >>> pair_scores(table, torch.tensor([0, 0]), torch.tensor([2, 0]))
# tensor([17.,  5.])
# ```


# %% exercise="pair_scores"
def pair_scores(table, left, right):
    ### BEGIN SOLUTION
    # A dense gradient has the shape of the table, even if only a few rows were read. A sparse
    # gradient stores only those rows. Both lookups must be sparse, because the sum of a sparse and
    # a dense gradient is dense.
    a, b = (F.embedding(ids, table, sparse=True) for ids in (left, right))
    return (a * b).sum(1)
    ### END SOLUTION


# %% [markdown]
# ## `deep_stack`
#
# `x` has shape `(N, D)`, and `weights` has shape `(L, D, D)` and the same dtype. `L` is at least 1.
# Write a function that gives the same result and the same gradients as the one below, but has a
# much lower peak in training.
#
# ```python
# def deep_stack(x, weights):
#     for weight in weights:
#         x = x + (x @ weight).tanh()
#     return x
# ```
#
# ```python
# >>> deep_stack(torch.ones(1, 1), torch.full((3, 1, 1), 100.0))
# tensor([[4.]])
# ```


# %% exercise="deep_stack"
def deep_stack(x, weights):
    ### BEGIN SOLUTION
    # A layer saves two tensors, and a checkpoint keeps one. With segments of s layers, the peak is
    # about L / s + 2 * s tensors. That is smallest when s is the square root of L / 2.
    def apply(x, segment):
        for weight in segment:
            x = x + (x @ weight).tanh()
        return x

    length = round((len(weights) / 2) ** 0.5)
    for segment in weights.split(length):
        x = checkpoint(apply, x, segment, use_reentrant=False)
    return x
    ### END SOLUTION


# %% [markdown]
# ## `chunked_cross_entropy`
#
# The largest tensor in a language model's training step is often the last one, the logits. They
# hold a score for every word of the vocabulary, at every token. `hidden` has shape `(N, D)`, and
# `weight` has shape `(V, D)` and the same dtype. `targets` has shape `(N,)` and holds the number of
# the correct word for each token, or -100 for padding.
#
# Return `F.cross_entropy(hidden @ weight.t(), targets)` as a 0-dim tensor. The loss of one token is
# minus the `log_softmax` of its scores, taken at its target. The result is the mean of these losses
# over the tokens that are not padding. At least one token is not padding. The scores range from
# -1,000 to 1,000.
#
# The scores of all `N` tokens do not fit in the memory limit. The limit allows several tensors that
# hold the scores of `chunk` tokens. `chunk` is at least 1, and it does not have to divide `N`.
#
# ```python
# >>> hidden, weight = torch.zeros(3, 1), torch.ones(2, 1)  # two words with equal scores
# >>> chunked_cross_entropy(hidden, weight, torch.tensor([0, -100, 1]), chunk=2)
# tensor(0.6931)
# ```


# %% exercise="chunked_cross_entropy"
def chunked_cross_entropy(hidden, weight, targets, chunk):
    ### BEGIN SOLUTION
    # Without checkpoints, the graph would save the log-probabilities of every chunk. A checkpoint
    # keeps only its arguments, which are views, and the backward pass computes the scores of one
    # chunk at a time. We add sums and divide once, because the chunks have different numbers of
    # real tokens.
    def summed_loss(rows, wanted):
        return F.cross_entropy(rows @ weight.t(), wanted, reduction="sum")

    pieces = zip(hidden.split(chunk), targets.split(chunk), strict=True)
    total = sum(checkpoint(summed_loss, *piece, use_reentrant=False) for piece in pieces)
    return total / (targets != -100).sum()
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A model of 48 equal layers runs out of memory in training. A pull request changes `model(x)` to
# `checkpoint(model, x, use_reentrant=False)`, and reports that the memory in use after the forward
# pass fell from 30 GiB to 1 GiB. Review the pull request in four or five sentences. What did the 30
# GiB hold? Why is the report true? What happens to the peak of a whole step? What would you do
# instead?

# %% [markdown] written="explain_one_checkpoint" points=2
# The 30 GiB were the activations that the layers had saved for the backward pass. A checkpoint
# keeps only its input and saves nothing inside, so after the forward pass they are indeed gone. But
# the backward pass begins by running the whole model again, this time saving everything, so the
# peak of a step is as high as before and the step needs one more forward pass. I would put a
# checkpoint around each layer, or around each segment of a few layers. The peak is then the inputs
# of the segments plus the activations of one segment. Then I would measure the peak of the forward
# and the backward pass together, and not what is retained between them.

# %% [markdown]
# Next: [chapter 12, products and attention](../../chapters/12_products_and_attention.ipynb).
