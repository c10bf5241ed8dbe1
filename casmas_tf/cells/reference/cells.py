"""The recurrent cells that Keras does not have.

The QRNN has no zoneout and one layer, and the Turing machine does not learn its starting memory.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from casmas_tf.seeds import derive_seed

Tensor = Any
_SHIFTS = (-1, 0, 1)


class BaseCell(keras.layers.Layer):
    def __init__(self, units: int, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = self.output_size = units
        self.seed = seed

    def add_kernel(self, name: str, shape: tuple[int, ...]) -> keras.Variable:
        seed = None if self.seed is None else derive_seed(self.seed, name)
        recurrent = name == "recurrent_kernel"
        kind = keras.initializers.Orthogonal if recurrent else keras.initializers.GlorotUniform
        return self.add_weight(name=name, shape=shape, initializer=kind(seed=seed))

    def add_vector(self, name: str, size: int, start: str = "zeros") -> keras.Variable:
        return self.add_weight(name=name, shape=(size,), initializer=start)

    def add_dense_layers(self, shapes: Mapping[str, tuple[int, int]]) -> None:
        self.kernels = {name: self.add_kernel(f"{name}_kernel", s) for name, s in shapes.items()}
        self.biases = {name: self.add_vector(f"{name}_bias", s[1]) for name, s in shapes.items()}

    def dense(self, name: str, *values: Tensor) -> Tensor:
        return ops.matmul(ops.concatenate(values, axis=-1), self.kernels[name]) + self.biases[name]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "seed": self.seed}


@keras.saving.register_keras_serializable(package="casmas")
class CoupledLstmCell(BaseCell):
    """An LSTM that forgets what it does not write (CIFG in Greff et al. 2017), without peepholes.

    i, z, o = x·W + h·U + b
    c = (1 - sigmoid(i)) * c + sigmoid(i) * tanh(z)
    h = sigmoid(o) * tanh(c)
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.state_size = [units, units]

    def build(self, input_shape: Sequence[Any]) -> None:
        self.kernel = self.add_kernel("kernel", (input_shape[-1], 3 * self.units))
        self.recurrent_kernel = self.add_kernel("recurrent_kernel", (self.units, 3 * self.units))
        self.bias = self.add_vector("bias", 3 * self.units)

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        output, memory = states
        products = ops.matmul(inputs, self.kernel) + ops.matmul(output, self.recurrent_kernel)
        write, candidate, show = ops.split(products + self.bias, 3, axis=-1)
        memory += ops.sigmoid(write) * (ops.tanh(candidate) - memory)
        output = ops.sigmoid(show) * ops.tanh(memory)
        return output, [output, memory]


@keras.saving.register_keras_serializable(package="casmas")
class QuasiRecurrentCell(BaseCell):
    """A QRNN with filters of width 2 and fo-pooling (Bradbury et al. 2017).

        z, f, o = x[t-1]·W1 + x[t]·W2 + b
        c = sigmoid(f) * c + (1 - sigmoid(f)) * tanh(z)
        h = sigmoid(o) * c

    Its states are c and the previous input, which is `input_size` wide.
    """

    def __init__(self, units: int, input_size: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.input_size, self.state_size = input_size, [units, input_size]

    def build(self, input_shape: Sequence[Any]) -> None:
        self.kernel = self.add_kernel("kernel", (2 * self.input_size, 3 * self.units))
        self.bias = self.add_vector("bias", 3 * self.units)

    def gates(self, previous: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the forget gate, the update and the output gate. None of them depends on c."""
        products = ops.matmul(ops.concatenate([previous, inputs], axis=-1), self.kernel)
        candidate, keep, show = ops.split(products + self.bias, 3, axis=-1)
        keep = ops.sigmoid(keep)
        return keep, (1 - keep) * ops.tanh(candidate), ops.sigmoid(show)

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        keep, added, show = self.gates(states[1], inputs)
        memory = keep * states[0] + added
        return show * memory, [memory, inputs]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "input_size": self.input_size}


@keras.saving.register_keras_serializable(package="casmas")
class RelationalMemoryCell(BaseCell):
    """A relational memory core of two slots and two heads (Santoro et al. 2018).

        x = x·P + p
        A = norm(M + attention(queries of M, keys and values of [M; x]))
        N = norm(A + relu(A·W1 + b1)·W2 + b2)
        i, f = x·G + tanh(M)·U + g
        M = sigmoid(f + 1) * M + sigmoid(i) * tanh(N)

    The output is the first `units` entries of M. Slots that began alike would stay alike, so M
    begins as an identity matrix. The state is M less that, and so begins at zero like any other.
    """

    SLOTS = HEADS = 2

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.head_size = math.ceil(units / self.SLOTS / self.HEADS)
        self.slot_size = self.HEADS * self.head_size
        self.state_size = self.SLOTS * self.slot_size

    def build(self, input_shape: Sequence[Any]) -> None:
        size = self.slot_size
        shapes = {
            "input": (input_shape[-1], size),
            "attention": (size, 3 * size),
            "hidden": (size, size),
            "output": (size, size),
            "gate": (2 * size, 2 * size),
        }
        self.add_dense_layers(shapes)
        self.scales = [self.add_vector(f"norm_{n}_scale", size, "ones") for n in range(2)]
        self.offsets = [self.add_vector(f"norm_{n}_offset", size) for n in range(2)]

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        start = ops.eye(self.SLOTS, self.slot_size)
        memory = ops.reshape(states[0], (-1, self.SLOTS, self.slot_size)) + start
        read = self.dense("input", inputs)[:, None]
        attended = self._norm(0, memory + self._attend(ops.concatenate([memory, read], axis=1)))
        changed = self.dense("output", ops.relu(self.dense("hidden", attended)))
        gates = self.dense("gate", ops.tile(read, (1, self.SLOTS, 1)), ops.tanh(memory))
        write, keep = ops.split(gates, 2, axis=-1)
        candidate = ops.tanh(self._norm(1, attended + changed))
        memory = ops.sigmoid(keep + 1) * memory + ops.sigmoid(write) * candidate
        output, state = (ops.reshape(m, (-1, self.state_size)) for m in (memory, memory - start))
        return output[:, : self.units], [state]

    def _attend(self, rows: Tensor) -> Tensor:
        shape = (-1, self.SLOTS + 1, 3, self.HEADS, self.head_size)
        queries, keys, values = ops.unstack(
            ops.reshape(self.dense("attention", rows), shape), 3, axis=2
        )
        scores = ops.einsum("bqhd,bkhd->bhqk", queries[:, : self.SLOTS], keys)
        weights = ops.softmax(scores / math.sqrt(self.head_size))
        mixed = ops.einsum("bhqk,bkhd->bqhd", weights, values)
        return ops.reshape(mixed, (-1, self.SLOTS, self.slot_size))

    def _norm(self, number: int, values: Tensor) -> Tensor:
        centred = values - ops.mean(values, -1, keepdims=True)
        standard = centred * ops.rsqrt(ops.mean(ops.square(centred), -1, keepdims=True) + 1e-5)
        return standard * self.scales[number] + self.offsets[number]


@keras.saving.register_keras_serializable(package="casmas")
class TuringCell(BaseCell):
    """A feed-forward controller with one write head and one read head (Graves et al. 2014).

        h = tanh([x, r]·W + b)
        M = M * (1 - w_write ⊗ erase) + w_write ⊗ add
        r = w_read·M
        output = tanh([h, r]·V + c)

    Each head finds its weights w from h. It compares a key with each slot of the memory M, blends
    the result with its last weights, shifts that by up to one slot, and sharpens it. Both heads
    begin at slot 0. The state holds their weights less that, and so begins at zero like any other.
    """

    def __init__(self, units: int, slots: int = 32, **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.slots, self.width = slots, max(units // 4, 1)
        self.state_size = (slots + 1) * self.width + 2 * slots

    def build(self, input_shape: Sequence[Any]) -> None:
        address = self.width + 3 + len(_SHIFTS)
        shapes = {
            "controller": (input_shape[-1] + self.width, self.units),
            "write": (self.units, address),
            "content": (self.units, 2 * self.width),
            "read": (self.units, address),
            "output": (self.units + self.width, self.units),
        }
        self.add_dense_layers(shapes)

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        size, width, start = self.slots * self.width, self.width, ops.eye(1, self.slots)
        memory = ops.reshape(states[0][:, :size], (-1, self.slots, width))
        writing, reading = (own + start for own in ops.split(states[0][:, size + width :], 2, 1))
        hidden = ops.tanh(self.dense("controller", inputs, states[0][:, size : size + width]))
        writing = self._address(self.dense("write", hidden), memory, writing)
        erase, add = ops.split(self.dense("content", hidden)[:, None], 2, axis=2)
        memory += writing[:, :, None] * (ops.tanh(add) - ops.sigmoid(erase) * memory)
        reading = self._address(self.dense("read", hidden), memory, reading)
        read = ops.sum(reading[:, :, None] * memory, axis=1)
        state = [ops.reshape(memory, (-1, size)), read, writing - start, reading - start]
        return ops.tanh(self.dense("output", hidden, read)), [ops.concatenate(state, axis=1)]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "slots": self.slots}

    def _address(self, head: Tensor, memory: Tensor, last: Tensor) -> Tensor:
        key, shifts = ops.tanh(head[:, None, : self.width]), ops.softmax(head[:, -len(_SHIFTS) :])
        strength, gate, sharpness = ops.split(head[:, self.width : -len(_SHIFTS)], 3, axis=1)
        squares = ops.sum(key * key, axis=2) * ops.sum(memory * memory, axis=2)
        cosines = ops.sum(key * memory, axis=2) * ops.rsqrt(squares + 1e-3)
        gate = ops.sigmoid(gate - 2)  # An empty memory has no content to go by.
        blended = gate * ops.softmax(ops.softplus(strength) * cosines) + (1 - gate) * last
        shifted = sum(
            shifts[:, at : at + 1] * ops.concatenate([blended[:, -by:], blended[:, :-by]], axis=1)
            for at, by in enumerate(_SHIFTS)
        )
        return ops.softmax((1 + ops.softplus(sharpness)) * ops.log(ops.relu(shifted) + 1e-6))
