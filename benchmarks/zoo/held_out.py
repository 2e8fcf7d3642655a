"""Architectures that RKNN's and QNN's tables were not tuned on, but as docs/benchmarks.md says."""

import torch
import torch.nn.functional as F
from torch import nn

from zoo.common import img
from zoo.library import VIT, Pick, hf, vision

ONE_LAYER = VIT | {"num_hidden_layers": 1}


class Text(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids, mask):
        return self.net(input_ids=ids, attention_mask=mask)[0]


class Function(nn.Module):
    """A function of named layers and the inputs."""

    def __init__(self, function, /, **layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.function(self.layers, *inputs)


def text(net):
    return Text(net), (torch.randint(100, (1, 16)), (torch.arange(16) < 12).long()[None])


def c2(i, o, k=3, s=1):
    return nn.Sequential(nn.Conv2d(i, o, k, s, k // 2), nn.BatchNorm2d(o), nn.ReLU())


def c3(i, o):
    return nn.Sequential(nn.Conv3d(i, o, 3, 1, 1), nn.BatchNorm3d(o), nn.ReLU())


def unet3d(m, x):
    a = m.a(x)
    b = m.b(F.max_pool3d(a, 2))
    c = m.c(F.max_pool3d(b, 3, 2, 1))
    c = F.interpolate(c, scale_factor=2, mode="trilinear")
    d = m.up(b + c)
    return m.o(torch.cat([a, F.leaky_relu(m.n(d))], 1)).softmax(1)


def dgcnn(m, x):
    n = x.shape[2]
    d = (
        2 * x.transpose(2, 1) @ x
        - (x**2).sum(1, keepdim=True)
        - (x**2).sum(1, keepdim=True).transpose(2, 1)
    )
    i = d.topk(8, -1)[1].view(-1)
    p = x.transpose(2, 1).contiguous()
    f = p.view(n, -1)[i].view(1, n, 8, 3)
    p = p.view(1, n, 1, 3).repeat(1, 1, 8, 1)
    h = m.a(torch.cat([f - p, p], 3).permute(0, 3, 1, 2)).max(-1)[0]
    j = d.topk(4, -1)[1]
    g = torch.gather(
        h.unsqueeze(2).expand(-1, -1, n, -1), 3, j.unsqueeze(1).expand(-1, 32, -1, -1)
    ).amax(-1)
    return m.fc(torch.cat([F.adaptive_max_pool1d(g, 1), F.adaptive_avg_pool1d(h, 1)], 1).flatten(1))


def kws(m, x, h):
    y, h = m.g(F.glu(m.c(x), 1).transpose(1, 2), h)
    return m.o(y[:, -1]), h


def stn(m, x):
    t = m.loc(x).view(-1, 2, 3)
    return m.o(
        F.grid_sample(x, F.affine_grid(t, x.shape, align_corners=False), align_corners=False)
    )


def centernet(m, x):
    f = m.b(x)
    h = m.h(f).sigmoid()
    h = h * (F.max_pool2d(h, 3, 1, 1) == h).float()
    s, i = h.flatten(1).topk(20)
    c = i // 256
    i = i % 256
    wh = m.w(f).flatten(2).transpose(1, 2).gather(1, i[..., None].expand(-1, -1, 2))
    return torch.cat(
        [
            wh,
            (i % 16).float()[..., None],
            (i // 16).float()[..., None],
            s[..., None],
            c.float()[..., None],
        ],
        -1,
    )


def ecapa(m, x):
    h = m.c(x)
    mu = h.mean(2, keepdim=True)
    sd = h.var(2, keepdim=True).clamp(min=1e-4).sqrt()
    w = m.a(torch.cat([h, mu.expand_as(h), sd.expand_as(h)], 1)).softmax(2)
    a = (h * w).sum(2)
    return m.o(torch.cat([a, ((h * h * w).sum(2) - a * a).clamp(min=1e-4).sqrt()], 1))


def lane(m, x):
    return F.interpolate(m.b(x), size=(512, 1024), mode="bilinear", align_corners=True)


MODELS = {
    "ast": lambda: (
        Pick(
            hf(
                "ASTForAudioClassification",
                "ASTConfig",
                max_length=100,
                num_mel_bins=64,
                **ONE_LAYER,
            ),
            "logits",
        ),
        (torch.randn(1, 100, 64),),
    ),
    "centernet2": lambda: (
        Function(
            centernet,
            b=nn.Sequential(c2(3, 16, 3, 2), c2(16, 32, 3, 2)),
            h=nn.Conv2d(32, 4, 1),
            w=nn.Conv2d(32, 2, 1),
        ),
        img(64),
    ),
    "deberta": lambda: text(
        hf(
            "DebertaV2Model",
            "DebertaV2Config",
            vocab_size=100,
            relative_attention=True,
            pos_att_type=["p2c", "c2p"],
            position_buckets=16,
            **ONE_LAYER,
        )
    ),
    "dgcnn": lambda: (
        Function(dgcnn, a=c2(6, 32, 1), fc=nn.Linear(64, 10)),
        (torch.randn(1, 3, 64),),
    ),
    "ecapa": lambda: (
        Function(
            ecapa,
            c=nn.Sequential(
                nn.Conv1d(40, 64, 5, padding=2, padding_mode="reflect"),
                nn.ReLU(),
                nn.Conv1d(64, 64, 3, dilation=3, padding=3),
                nn.Conv1d(64, 64, 31, padding=15, groups=64),
            ),
            a=nn.Sequential(nn.Conv1d(192, 32, 1), nn.Tanh(), nn.Conv1d(32, 64, 1)),
            o=nn.Linear(128, 32),
        ),
        (torch.randn(1, 40, 100),),
    ),
    "glpn": vision(
        "GLPN",
        "ForDepthEstimation",
        96,
        "predicted_depth",
        hidden_sizes=[16, 32, 40, 64],
        depths=[1] * 4,
        decoder_hidden_size=16,
    ),
    "gpt2": lambda: text(
        hf(
            "GPT2LMHeadModel",
            "GPT2Config",
            n_embd=64,
            n_layer=1,
            n_head=4,
            vocab_size=100,
            use_cache=False,
        )
    ),
    "hifigan": lambda: (
        hf(
            "SpeechT5HifiGan",
            "SpeechT5HifiGanConfig",
            upsample_initial_channel=32,
            upsample_rates=[8, 4],
            upsample_kernel_sizes=[16, 8],
            resblock_kernel_sizes=[3, 11],
            resblock_dilation_sizes=[[1, 3], [1, 5]],
        ),
        (torch.randn(1, 20, 80),),
    ),
    "kws": lambda: (
        Function(
            kws,
            c=nn.Conv1d(40, 64, 5, 2),
            g=nn.GRU(32, 32, 2, batch_first=True),
            o=nn.Linear(32, 12),
        ),
        (torch.randn(1, 40, 61), torch.randn(2, 1, 32)),
    ),
    "lane": lambda: (
        Function(lane, b=nn.Sequential(c2(3, 16, 3, 2), c2(16, 16, 3, 2), nn.Conv2d(16, 19, 1))),
        img(256, 512),
    ),
    "qwen3": lambda: text(
        hf(
            "Qwen3Model",
            "Qwen3Config",
            vocab_size=100,
            num_key_value_heads=2,
            head_dim=16,
            use_cache=False,
            **ONE_LAYER,
        )
    ),
    "roberta": lambda: text(hf("RobertaModel", "RobertaConfig", vocab_size=100, **ONE_LAYER)),
    "stn": lambda: (
        Function(
            stn,
            loc=nn.Sequential(
                c2(3, 8, 3, 2), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 6)
            ),
            o=c2(3, 8),
        ),
        img(32),
    ),
    "swin2sr": vision(
        "Swin2SR",
        "ForImageSuperResolution",
        16,
        "reconstruction",
        image_size=16,
        embed_dim=24,
        depths=[2],
        num_heads=[2],
        window_size=4,
    ),
    "timesformer": lambda: (
        Pick(
            hf(
                "TimesformerForVideoClassification",
                "TimesformerConfig",
                image_size=64,
                num_frames=4,
                **ONE_LAYER,
            ),
            "logits",
        ),
        (torch.randn(1, 4, 3, 64, 64),),
    ),
    "unet3d": lambda: (
        Function(
            unet3d,
            a=c3(1, 8),
            b=c3(8, 16),
            c=c3(16, 16),
            up=nn.ConvTranspose3d(16, 8, 2, 2),
            n=nn.InstanceNorm3d(8, affine=True),
            o=nn.Conv3d(16, 3, 1),
        ),
        (torch.randn(1, 1, 16, 16, 16),),
    ),
    "videomae": lambda: (
        Pick(
            hf(
                "VideoMAEForVideoClassification",
                "VideoMAEConfig",
                image_size=64,
                num_frames=8,
                **ONE_LAYER,
            ),
            "logits",
        ),
        (torch.randn(1, 8, 3, 64, 64),),
    ),
    "wavlm": lambda: (
        Pick(hf("WavLMModel", "WavLMConfig", conv_dim=[16] * 7, **ONE_LAYER), "last_hidden_state"),
        (torch.randn(1, 8000),),
    ),
}
