"""More held-out architectures: the block that each is known for, behind a small stem."""

import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.nn import Conv2d, Linear, Sequential

from zoo.common import img
from zoo.held_out import ONE_LAYER, Function, c2
from zoo.library import Pick, hf


def stem(channels=32):
    return Sequential(c2(3, 16, 3, 2), c2(16, channels, 3, 2))


def block(function, inputs, /, **layers):
    return lambda: (Function(function, **layers), inputs)


def embedded(cls, config, **settings):
    """A text model whose tokens were looked up beforehand."""

    def build():
        net = hf(cls, config, vocab_size=100, pad_token_id=0, **settings)
        return Function(lambda m, x: m.net(inputs_embeds=x)[0], net=net), (randn(1, 24, 64),)

    return build


def yolov5(m, x):
    x = m.s(
        torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)
    )
    a = F.max_pool2d(x, 5, 1, 2)
    b = F.max_pool2d(a, 5, 1, 2)
    y = (
        m.h(F.silu(m.c(torch.cat([x, a, b], 1))))
        .view(1, 3, 10, 20, 20)
        .permute(0, 1, 3, 4, 2)
        .sigmoid()
    )
    xy, wh, c = y.split((2, 2, 6), 4)
    return torch.cat(
        [(xy * 2 + torch.arange(20.0).view(1, 1, 20, 1, 1)) * 8, (wh * 2) ** 2 * 13, c], 4
    ).view(1, -1, 10)


def bifpn(m, x):
    a = m.s(x)
    b = m.d(a)
    w = m.w.weight[0].relu()
    w = w / (w.sum() + 1e-4)
    a = m.c(F.silu(w[0] * a + w[1] * F.interpolate(b, scale_factor=2)))
    return m.c(F.silu(w[0] * b + w[1] * F.max_pool2d(F.pad(a, (0, 1, 0, 1)), 3, 2)))


def sk(m, x):
    x = m.s(x)
    f = torch.stack([m.a(x), m.b(x)], 1)
    a = m.f(f.sum(1).mean((2, 3))).view(1, 2, 32, 1, 1).softmax(1)
    return (f * a).sum(1)


def eca(m, x):
    x = m.s(x)
    return x * m.c(x.mean((2, 3)).view(1, 1, -1)).sigmoid().view(1, -1, 1, 1)


def siam(m, z, x):
    k = m.s(z)
    f = m.s(x)
    return m.o(F.conv2d(f, k.view(32, 1, *k.shape[2:]), groups=32) * 0.1)


def nafnet(m, x):
    x = m.s(x)
    u = x.mean(1, True)
    y = (x - u) / ((x - u).pow(2).mean(1, True) + 1e-6).sqrt()
    a, b = m.c(y).chunk(2, 1)
    y = a * b
    return x + m.o(y * m.a(y.mean((2, 3), True)))


def adain(m, x, s):
    x = m.s(x)
    g, b = m.f(s)[..., None, None].chunk(2, 1)
    return m.o(F.pad(F.instance_norm(x) * (1 + g) + b, (1, 1, 1, 1), "reflect")).tanh()


def gem(m, x):
    return F.normalize(
        m.o(F.avg_pool2d(m.s(x).clamp(min=1e-3).pow(3), 16).pow(1 / 3).flatten(1)), dim=1
    )


def netvlad(m, x):
    x = m.s(x)
    a = m.c(x).flatten(2).softmax(1)
    v = a @ x.flatten(2).transpose(1, 2) - a.sum(2, True) * m.k.weight
    return F.normalize(F.normalize(v, dim=2).flatten(1), dim=1)


def superpoint(m, x):
    x = m.s(x)
    s = m.h(x).softmax(1)[:, :-1]
    s = s.permute(0, 2, 3, 1).reshape(1, 16, 16, 8, 8).permute(0, 1, 3, 2, 4).reshape(1, 128, 128)
    d = m.d(x)
    return s, d / d.norm(dim=1, keepdim=True)


def tsm(m, x):
    x = m.s(x)
    y = x.view(1, 4, 32, 16, 16)
    z = torch.zeros(1, 1, 4, 16, 16)
    y = torch.cat(
        [torch.cat([y[:, 1:, :4], z], 1), torch.cat([z, y[:, :-1, 4:8]], 1), y[:, :, 8:]], 2
    ).view(4, 32, 16, 16)
    return m.o((x + m.c(y)).mean((2, 3))).mean(0, True)


def convlstm(m, x, h, c):
    i, f, o, g = m.c(torch.cat([m.s(x), h], 1)).chunk(4, 1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def policy(m, x):
    h = m.f(x)
    a = m.a(h)
    return m.v(h) + a - a.mean(1, True), F.softplus(m.a(h))


def dlrm(m, x, e):
    z = torch.cat([m.b(x)[:, None], e], 1)
    return m.t((z @ z.transpose(1, 2)).flatten(1)).sigmoid()


def wavenet(m, x):
    x = m.i(x)
    a, b = m.c(F.pad(x, (4, 0))).chunk(2, 1)
    x = x + m.r(a.tanh() * b.sigmoid())
    return m.r(x.relu()).softmax(1)


def crn(m, x):
    e = m.e(x)
    b, c, t, f = e.shape
    y = m.l(e.permute(0, 2, 1, 3).flatten(2))[0].view(b, t, c, f).permute(0, 2, 1, 3)
    return m.d(torch.cat([y, e], 1)).sigmoid()


def inception(m, x):
    x = m.s(x)
    return m.o(torch.cat([m.a(x), m.b(x), F.avg_pool2d(x, 3, 1, 1)], 1).mean((2, 3))).softmax(1)


def dense(m, x):
    x = F.max_pool2d(m.s(x), 3, 2, ceil_mode=True)
    x = torch.cat([x, m.a(x)], 1)
    x = torch.cat([x, m.b(x)], 1)
    return m.o(F.avg_pool2d(x, 2).flatten(1))


def res2(m, x):
    a, b, c = m.s(x).split(13, 1)
    b = m.a(a + b)
    return torch.cat([a, b, m.a(b + c)], 1)


def ssd(m, x):
    a = m.s(x)
    b = m.d(a)
    y = torch.cat([m.h(t).permute(0, 2, 3, 1).reshape(1, -1, 9) for t in (a, b)], 1)
    return y[..., :4], y[..., 4:].softmax(-1)


def psp(m, x):
    x = m.s(x)
    return m.o(
        torch.cat(
            [x]
            + [
                F.interpolate(m.c(F.adaptive_avg_pool2d(x, n)), x.shape[2:], mode="bilinear")
                for n in (1, 2, 3, 6)
            ],
            1,
        )
    )


def dit(m, x, c):
    s, g, k = m.m(F.silu(c))[:, None].chunk(3, 2)
    h = F.layer_norm(x, (64,)) * (1 + g) + s
    return x + k * m.a(h, h, h, need_weights=False)[0]


def moe(m, x):
    w = m.g(x).softmax(-1)
    return w[..., :1] * m.a(x) + w[..., 1:] * m.b(x)


torch.manual_seed(0)  # The blocks are made here, once.
MODELS = {
    "yolov5": block(yolov5, img(80), s=c2(12, 32, 3, 2), c=Conv2d(96, 32, 1), h=Conv2d(32, 30, 1)),
    "bifpn": block(
        bifpn,
        img(128),
        s=stem(),
        d=c2(32, 32, 3, 2),
        c=Sequential(Conv2d(32, 32, 3, 1, 1, groups=32), Conv2d(32, 32, 1)),
        w=Linear(2, 1),
    ),
    "sk": block(sk, img(64), s=stem(), a=c2(32, 32), b=c2(32, 32, 5), f=Linear(32, 64)),
    "eca": block(eca, img(64), s=stem(), c=nn.Conv1d(1, 1, 3, padding=1)),
    "siam": block(
        siam, (randn(1, 3, 28, 28), randn(1, 3, 124, 124)), s=stem(), o=Conv2d(32, 10, 1)
    ),
    "nafnet": block(
        nafnet,
        img(64),
        s=Conv2d(3, 32, 3, 1, 1),
        c=Conv2d(32, 64, 1),
        a=Conv2d(32, 32, 1),
        o=Conv2d(32, 32, 1),
    ),
    "adain": block(
        adain, (randn(1, 3, 64, 64), randn(1, 16)), s=stem(), f=Linear(16, 64), o=Conv2d(32, 3, 3)
    ),
    "gem": block(gem, img(64), s=stem(), o=Linear(32, 128)),
    "netvlad": block(netvlad, img(64), s=stem(), c=Conv2d(32, 8, 1), k=Linear(32, 8)),
    "superpoint": block(superpoint, img(64), s=stem(), h=Conv2d(32, 65, 1), d=Conv2d(32, 64, 1)),
    "tsm": block(tsm, img(64, n=4), s=stem(), c=c2(32, 32), o=Linear(32, 10)),
    "convlstm": block(
        convlstm,
        (randn(1, 3, 64, 64), randn(1, 16, 16, 16), randn(1, 16, 16, 16)),
        s=stem(),
        c=Conv2d(48, 64, 3, 1, 1),
    ),
    "policy": block(
        policy,
        (randn(1, 45),),
        f=Sequential(Linear(45, 128), nn.ELU(), Linear(128, 64), nn.Tanh()),
        a=Linear(64, 12),
        v=Linear(64, 1),
    ),
    "dlrm": block(
        dlrm,
        (randn(4, 13), randn(4, 8, 16)),
        b=Sequential(Linear(13, 16), nn.ReLU()),
        t=Sequential(Linear(81, 32), nn.ReLU(), Linear(32, 1)),
    ),
    "wavenet": block(
        wavenet,
        (randn(1, 1, 512),),
        i=nn.Conv1d(1, 32, 1),
        c=nn.Conv1d(32, 64, 2, dilation=4),
        r=nn.Conv1d(32, 32, 1),
    ),
    "crn": block(
        crn,
        (randn(1, 1, 12, 33),),
        e=Sequential(Conv2d(1, 8, (1, 3), (1, 2)), nn.ELU()),
        l=nn.LSTM(128, 128, batch_first=True),
        d=nn.ConvTranspose2d(16, 1, (1, 3), (1, 2)),
    ),
    "inception": block(
        inception,
        img(75),
        s=stem(),
        a=Sequential(Conv2d(32, 16, (1, 7), 1, (0, 3)), Conv2d(16, 16, (7, 1), 1, (3, 0))),
        b=c2(32, 24, 5),
        o=Linear(72, 10),
    ),
    "dense": block(
        dense,
        img(96),
        s=stem(),
        a=Sequential(nn.BatchNorm2d(32), nn.ReLU(), Conv2d(32, 12, 3, 1, 1)),
        b=Sequential(nn.BatchNorm2d(44), nn.ReLU(), Conv2d(44, 12, 3, 1, 1)),
        o=Linear(56 * 36, 10),
    ),
    "res2": block(res2, img(64), s=stem(39), a=c2(13, 13)),
    "ssd": block(ssd, img(150), s=stem(), d=c2(32, 32, 3, 2), h=Conv2d(32, 36, 3, 1, 1)),
    "psp": block(psp, img(160), s=stem(), c=Conv2d(32, 8, 1), o=Conv2d(64, 5, 1)),
    "dit": block(
        dit,
        (randn(1, 64, 64), randn(1, 32)),
        m=Linear(32, 192),
        a=nn.MultiheadAttention(64, 2, batch_first=True),
    ),
    "moe": block(moe, (randn(1, 20, 64),), g=Linear(64, 2), a=Linear(64, 64), b=Linear(64, 64)),
    "albert": embedded("AlbertModel", "AlbertConfig", embedding_size=64, **ONE_LAYER),
    "opt": embedded(
        "OPTModel",
        "OPTConfig",
        hidden_size=64,
        word_embed_proj_dim=64,
        ffn_dim=128,
        num_hidden_layers=1,
        num_attention_heads=4,
        use_cache=False,
    ),
    "gptj": embedded(
        "GPTJModel", "GPTJConfig", n_embd=64, n_layer=1, n_head=4, rotary_dim=8, use_cache=False
    ),
    "squeezebert": embedded(
        "SqueezeBertModel", "SqueezeBertConfig", embedding_size=64, **ONE_LAYER
    ),
    "falcon": embedded(
        "FalconModel",
        "FalconConfig",
        hidden_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        use_cache=False,
    ),
    "deit": lambda: (
        Pick(
            hf("DeiTForImageClassificationWithTeacher", "DeiTConfig", image_size=64, **ONE_LAYER),
            "logits",
        ),
        img(64),
    ),
    "hubert": lambda: (
        Pick(
            hf(
                "HubertModel",
                "HubertConfig",
                conv_dim=[32] * 7,
                num_conv_pos_embeddings=16,
                num_conv_pos_embedding_groups=4,
                **ONE_LAYER,
            ),
            "last_hidden_state",
        ),
        (randn(1, 8000),),
    ),
    "patchtst": lambda: (
        Pick(
            hf(
                "PatchTSTModel",
                "PatchTSTConfig",
                num_input_channels=3,
                context_length=64,
                patch_length=8,
                patch_stride=8,
                d_model=32,
                num_hidden_layers=1,
                ffn_dim=64,
            ),
            "last_hidden_state",
        ),
        (randn(1, 64, 3),),
    ),
}
