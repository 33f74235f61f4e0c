"""Networks as researchers write them, each with rows for it."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(600, 6))
STEPS = RNG.normal(size=(600, 8, 3))
# A system call's number, and then two sizes.
MIXED = np.column_stack([RNG.integers(0, 20, 600), np.round(10 ** RNG.uniform(0, 5, (600, 2)))])
CALLS = RNG.integers(0, 20, (600, 8))


class Net(nn.Module):
    """A module whose forward() is a function of the module and its input."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def mlp(*layers, inputs=6, outputs=3):
    return nn.Sequential(nn.Linear(inputs, 16), *layers, nn.Linear(16, outputs))


def norm(size):
    layer = nn.LayerNorm(size)
    nn.init.normal_(layer.weight, 1, 0.3)
    nn.init.normal_(layer.bias, 0, 0.3)
    return layer


def batch_norm(size):
    layer = nn.BatchNorm1d(size)
    nn.init.normal_(layer.weight)
    nn.init.normal_(layer.running_mean, 0, 0.3)
    return layer


def skip(*layers):
    return Net(lambda m, x: x + m.body(x), body=nn.Sequential(*layers))


def block():
    return skip(norm(16), nn.Linear(16, 24), nn.GELU(), nn.Dropout(), nn.Linear(24, 16))


def by_hand(m, x):
    x = x - x.mean(-1, keepdim=True)
    x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 0.01) * m.gain
    x = m.mix(0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3))))
    return m.mix(x * torch.sigmoid(x)).clamp(min=0)


def with_call(m, x):
    sizes = (torch.log1p(x[:, 1:]) - 5) / 3
    return m.top(torch.cat([m.table(x[:, 0].long()), sizes], 1))


def causal(dilation):
    return skip(
        nn.ConstantPad1d((2 * dilation, 0), 0), nn.Conv1d(8, 8, 3, dilation=dilation), nn.ReLU()
    )


def over_time(*layers):
    return Net(lambda m, x: m.body(x.transpose(1, 2)), body=nn.Sequential(*layers))


def recurrent(layer, read, width):
    return Net(lambda m, x: m.out(read(m.layer(x))), layer=layer, out=nn.Linear(width, 2))


def calls(*layers):
    return nn.Sequential(nn.Embedding(20, 3), *layers)


def last_step(results):
    return results[0][:, -1]


ARCHITECTURES = {
    "activations": (
        lambda: mlp(
            *(nn.LeakyReLU(0.2), nn.Linear(16, 16), nn.SiLU(), nn.Linear(16, 16), nn.GELU("tanh"))
        ),
        ROWS,
    ),
    "residual": (lambda: mlp(block(), block(), norm(16), nn.SiLU()), ROWS),
    "post-norm": (
        lambda: mlp(nn.ReLU(), norm(16), skip(nn.Linear(16, 16), nn.Tanh()), norm(16), nn.ReLU()),
        ROWS,
    ),
    "by hand": (
        lambda: mlp(Net(by_hand, gain=nn.Parameter(torch.rand(16)), mix=nn.Linear(16, 16))),
        ROWS,
    ),
    "wide and deep": (
        lambda: Net(
            lambda m, x: torch.sigmoid(m.wide(x) + m.deep(x[:, 2:])).squeeze(1),
            wide=nn.Linear(6, 1),
            deep=mlp(nn.ReLU(), inputs=4, outputs=1),
        ),
        ROWS,
    ),
    "embedding": (
        lambda: Net(with_call, table=nn.Embedding(20, 4), top=mlp(nn.ReLU())),
        MIXED,
    ),
    "gru": (lambda: recurrent(nn.GRU(3, 8, 2, batch_first=True), lambda x: x[1][-1], 8), STEPS),
    "gru, all steps": (
        lambda: recurrent(nn.GRU(3, 5, batch_first=True), lambda x: x[0].flatten(1), 40),
        STEPS,
    ),
    "embedding, gru": (
        lambda: calls(recurrent(nn.GRU(3, 8, batch_first=True), last_step, 8)),
        CALLS,
    ),
    "embedding, two-way lstm": (
        lambda: calls(
            recurrent(
                nn.LSTM(3, 4, batch_first=True, bidirectional=True), lambda x: x[0].mean(1), 8
            )
        ),
        CALLS,
    ),
    "embedding, convolution": (
        lambda: calls(
            over_time(nn.Conv1d(3, 8, 3, padding="same"), nn.GELU(), nn.AdaptiveMaxPool1d(1)),
            *(nn.Flatten(), nn.Linear(8, 2)),
        ),
        CALLS,
    ),
    "convolution": (
        lambda: over_time(
            *(nn.Conv1d(3, 6, 3, padding=1, groups=3), nn.ReLU(), batch_norm(6)),
            *(
                nn.Conv1d(6, 8, 3, stride=2, padding=2),
                batch_norm(8),
                nn.MaxPool1d(2, ceil_mode=True),
            ),
            *(nn.LeakyReLU(), nn.AvgPool1d(2, padding=1), nn.Flatten(), nn.Linear(16, 2)),
        ),
        STEPS + 4,
    ),
    "temporal convolution": (
        lambda: over_time(
            *(nn.Conv1d(3, 8, 1), causal(1), causal(2)),
            Net(lambda m, x: m.out(x[:, :, -1]), out=nn.Linear(8, 2)),
        ),
        STEPS,
    ),
    "positions": (
        lambda: Net(
            lambda m, x: m.out(F.relu(m.each(m.norm(m.table(x) + m.place))).sum(1)),
            table=nn.Embedding(20, 4),
            place=nn.Parameter(torch.randn(8, 4)),
            norm=norm(4),
            each=nn.Linear(4, 6),
            out=nn.Linear(6, 2),
        ),
        CALLS,
    ),
}


def make(name):
    """Return the module, its rows, and its outputs for them before any final sigmoid."""
    torch.manual_seed(0)
    build, rows = ARCHITECTURES[name]
    module = build().eval()
    with torch.no_grad():
        outputs = module(as_tensor(rows)).reshape(len(rows), -1)
    return module, rows, (outputs.logit() if outputs.shape[1] == 1 else outputs).numpy()


def as_tensor(rows):
    return torch.tensor(rows, dtype=torch.float32 if rows.dtype.kind == "f" else torch.int64)
