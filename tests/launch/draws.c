#include "tests/launch/draws.h"

#include "launch/config/options.h"
#include "parallel/layout/schedule.h"
#include "tests/support/devices.h"

enum { MOST_LAYERS = 32 };

static void set(dealer *dealer, pt_phrase text) {
    assert_ok(pt_words_split(&dealer->settings, text.text, ";"));
}

static void set_one_of(dealer *dealer, const char *choices) {
    pt_words words = {0};
    assert_ok(pt_words_split(&words, choices, "|"));
    set(dealer, pt_phrase_of("%s", words.items[below(dealer, words.count)]));
    pt_words_destroy(&words);
}

typedef enum { TABLES, IMAGES, TEXTS } family;

typedef struct {
    family family;
    int usual; /* width: most are equal, so that skips and ties of any length have somewhere to come from */
    int widths[MOST_LAYERS + 1];
    int square;     /* a linear layer from and to the usual width, or 0 */
    int multiplies; /* once at most, since powers would magnify rounding */
    bool has_attention, has_ties, freezes;
    pt_phrase frozen, linear; /* names */
} sketch;

static pt_phrase name_of(int layer) {
    return layer > 0 ? pt_phrase_of("l%d", layer) : (pt_phrase){"input"};
}

static pt_phrase draw_attention(dealer *dealer, int width, int layer) {
    static const char *const kinds[] = {"causal=false", "causal=true", "head_size=4 rope=10 window=2",
                                        "head_size=2 rope=10 split=true qk_norm=0.1"};
    int kind = below(dealer, PT_LENGTH(kinds)), heads = kind >= 2   ? 2 + 2 * below(dealer, 3)
                                                        : width % 2 ? 1
                                                                    : 2;
    return pt_phrase_of("attention %d %s %s", heads, kinds[kind],
                        layer % 2 ? pt_phrase_of("kv_heads=%d dropout=0.2", heads > 2 ? 2 : 1).text : "");
}

static pt_phrase draw_weighted_layer(dealer *dealer, sketch *sketch, int layer) {
    int before = sketch->widths[layer - 1], kind = below(dealer, 6);
    bool has_bias = kind < 4 || below(dealer, 2),
         is_tied = kind == 5 && sketch->square > 0 && before == sketch->usual;
    if (sketch->freezes && !is_tied && below(dealer, 3))
        pt_phrase_append(&sketch->frozen, "l%d.%s,", layer,
                         below(dealer, 3)               ? "*"
                         : has_bias && below(dealer, 2) ? "*bias"
                                                        : "*weight");
    if (kind == 0)
        return pt_phrase_of("%s eps=0.1", layer % 2 && !sketch->freezes && sketch->square > 0 ? "rmsnorm"
                                          : layer % 3 == 0 && sketch->family != TEXTS         ? "groupnorm 1"
                                                                                              : "layernorm");
    sketch->has_attention |= kind == 1 && sketch->family == TEXTS;
    if (kind == 1) /* a large epsilon, since a batch of two rows would magnify any rounding */
        return sketch->family == TEXTS ? draw_attention(dealer, before, layer)
                                       : (pt_phrase){"batchnorm eps=0.1"};
    int width = sketch->widths[layer] =
        is_tied || below(dealer, 4) ? sketch->usual : 1 + below(dealer, sketch->family == TABLES ? 70 : 12);
    if (sketch->family == IMAGES) {
        int reach = below(dealer, 2), dilation = 1 + layer % 2;
        if (kind == 2)
            return pt_phrase_of("conv_transpose2d %d kernel=%d stride=1 padding=%d", width, 1 + 2 * reach,
                                reach);
        return pt_phrase_of("conv2d %d kernel=%d padding=%d dilation=%d groups=%d bias=%d", width,
                            1 + 2 * reach, reach * dilation, dilation,
                            before % 2 || width % 2 ? 1 : 1 + below(dealer, 2), has_bias);
    }
    sketch->has_ties |= is_tied;
    pt_phrase_append(&sketch->linear, ",l%d", layer);
    if (is_tied)
        return pt_phrase_of("linear %d bias=%d tie=l%d", width, has_bias, sketch->square);
    sketch->square = before == sketch->usual && width == before ? layer : sketch->square;
    return pt_phrase_of("linear %d bias=%d", width, has_bias);
}

static pt_phrase draw_layer(dealer *dealer, sketch *sketch, int layer) {
    static const char *const plain[] = {"relu", "tanh", "gelu", "silu", "sigmoid", "dropout 0.25"};
    static const char *const own[][2] = {
        [TABLES] = {"flatten", "relu"},
        [IMAGES] = {"maxpool2d 3 stride=1 padding=1", "avgpool2d 3 stride=1 padding=1"},
        [TEXTS] = {"positions 5", "dropout 0.1"}};
    int kind = below(dealer, 10), other = below(dealer, layer);
    sketch->widths[layer] = sketch->widths[layer - 1];
    if (kind < 5)
        return draw_weighted_layer(dealer, sketch, layer);
    if (kind < 7 && sketch->widths[other] == sketch->widths[layer])
        return kind == 5 ? pt_phrase_of("%s with=%s", layer % 3 || sketch->multiplies++ ? "add" : "mul",
                                        name_of(other).text)
                         : pt_phrase_of("add from=%s with=%s", name_of(other).text, name_of(layer - 1).text);
    if (kind == 6 && sketch->widths[other] > 0 && sketch->widths[other] + sketch->widths[layer] < 24) {
        sketch->widths[layer] += sketch->widths[other];
        return pt_phrase_of("concat with=%s", name_of(other).text);
    }
    return pt_phrase_of("%s", kind == 7 ? own[sketch->family][below(dealer, 2)]
                                        : plain[below(dealer, sizeof plain / sizeof(char *))]);
}

/* Returns whether the head is tied to the embedding. */
static bool draw_model(dealer *dealer, int layers) {
    sketch sketch = {.family = layers < 3 ? TABLES : (family)below(dealer, 3), .frozen = {"train.freeze="}};
    sketch.usual = sketch.widths[0] = 2 + below(dealer, sketch.family == IMAGES ? 4 : 12);
    if (sketch.family == TABLES && below(dealer, 8) == 0) /* so that NF4's blocks can be sliced */
        sketch.usual = sketch.widths[0] = 2 * PT_NF4_BLOCK;
    sketch.freezes = below(dealer, 3) == 0;
    int classes = 2 + below(dealer, 8), layer = 1;
    set(dealer, pt_phrase_of("data.shape=%d%s", sketch.family == TEXTS ? 1 + below(dealer, 5) : sketch.usual,
                             sketch.family == IMAGES ? ",4,3" : ""));
    if (sketch.family != TEXTS)
        set_one_of(dealer, "data.normalize=none | data.normalize=standard");
    if (sketch.family == IMAGES)
        set_one_of(dealer, "data.augment=none | data.augment=flip,crop:1");
    if (sketch.family == TEXTS) {
        set(dealer, pt_phrase_of("layers.l1=embedding %d %d", classes, sketch.usual));
        sketch.widths[layer++] = sketch.usual;
        sketch.widths[0] = 0;
    }
    for (; layer < layers - (sketch.family == IMAGES); layer++)
        set(dealer, pt_phrase_of("layers.l%d=%s", layer, draw_layer(dealer, &sketch, layer).text));
    if (sketch.family == IMAGES)
        set(dealer, pt_phrase_of("layers.l%d=%s", layer, below(dealer, 2) ? "flatten" : "global_avgpool"));
    bool is_tied = sketch.family == TEXTS && sketch.widths[layers - 1] == sketch.usual && below(dealer, 2);
    set(dealer, pt_phrase_of("layers.l%d=linear %d %s", layers, classes, is_tied ? "tie=l1" : ""));
    set(dealer, sketch.frozen);
    if (sketch.freezes || is_tied || below(dealer, 3) > 0)
        return is_tied;
    set(dealer,
        pt_phrase_of(
            "lora.rank=2; lora.alpha=%d; lora.dropout=0.%d; lora.targets=l%d%s%s; lora.modules_to_save=%s",
            2 + below(dealer, 2), below(dealer, 2), layers, sketch.has_attention ? ", *proj" : "",
            sketch.has_ties ? "" : sketch.linear.text,
            sketch.family == TEXTS && below(dealer, 2) ? "l1" : ""));
    set_one_of(dealer, "lora.quantize=none | lora.quantize=nf4");
    return false;
}

static void draw_training(dealer *dealer, bool has_tied_head) {
    int samples = 5 + below(dealer, 36);
    set(dealer, pt_phrase_of("data.dataset=synthetic; data.validation=0.3; data.samples=%d", samples));
    set(dealer,
        pt_phrase_of("train.steps=5; train.batch_size=%d; train.eps=1e-3", 1 + below(dealer, samples)));
    set_one_of(dealer, "train.loss=cross_entropy | train.label_smoothing=0.1; train.z_loss=0.01 | "
                       "train.loss=mse | train.loss=bce");
    set_one_of(
        dealer,
        "train.optimizer=sgd; train.lr=0.01 | train.optimizer=sgd; train.lr=0.004; train.momentum=0.9 |"
        "train.optimizer=adam; train.lr=0.01 | train.optimizer=adamw; train.lr=0.01");
    set_one_of(
        dealer,
        "train.weight_decay=0 | train.weight_decay=0.3 | train.weight_decay=0.3; train.no_decay=*.bias");
    /* Muon magnifies the rounding in a gradient of low rank, so only its bits are compared. */
    if (dealer->has_pieces && below(dealer, 3) == 0)
        set(dealer, (pt_phrase){"train.optimizer=muon; train.lr=0.01; train.momentum=0.9"});
    set_one_of(dealer, "train.lr_scale= | train.lr_scale=*.weight:0.5; train.ema_decay=0.5 | "
                       "train.drop_last=true; train.lr_schedule=wsd; train.decay_steps=2");
    /* A tied head starts with large weights, from which unclipped SGD may diverge and magnify rounding. */
    set_one_of(dealer, pt_phrase_of("train.clip_norm=%d | train.clip_norm=0.2", has_tied_head ? 5 : 0).text);
}

static void draw_split(dealer *dealer, int layers, int parts) {
    pt_phrase split = {"parallel.split="};
    for (int layer = 2, left = parts - 1; layer <= layers; layer++)
        if (below(dealer, layers + 1 - layer) < left) {
            pt_phrase_append(&split, "l%d,", layer);
            left--;
        }
    set(dealer, split);
}

static void draw_shares(dealer *dealer, int replicas) {
    pt_phrase shares = {"parallel.shares="};
    for (int replica = 0, sure = below(dealer, replicas); replica < replicas; replica++)
        pt_phrase_append(&shares, "%d,", below(dealer, 4) + (replica == sure));
    set(dealer, shares);
}

static int draw_divisor(dealer *dealer, int count) {
    int divisor = 1 + below(dealer, count);
    while (count % divisor != 0)
        divisor--;
    return divisor;
}

/* Returns how many layers the model needs. */
static int draw_layout(dealer *dealer) {
    int slices = below(dealer, 2) ? 1 : draw_divisor(dealer, dealer->workers),
        groups = dealer->workers / slices, stages = draw_divisor(dealer, groups);
    int schedule = below(dealer, PT_SCHEDULE_COUNT);
    int chunks = pt_schedules[schedule].chunks > 0 ? pt_schedules[schedule].chunks : 2 + below(dealer, 2);
    int layers = stages * chunks + below(dealer, 12);
    set(dealer, pt_phrase_of("parallel.mode=%s; parallel.stages=%d; parallel.schedule=%s; parallel.chunks=%d",
                             stages == 1        ? "data"
                             : stages == groups ? "model"
                                                : "hybrid",
                             stages, pt_schedule_names[schedule], chunks));
    set(dealer, pt_phrase_of("parallel.tensor=%d", slices));
    set_one_of(dealer, "parallel.recompute=false | parallel.recompute=true");
    if (stages == 1 && slices == 1 && !dealer->has_pieces && below(dealer, 3) == 0) {
        set(dealer, (pt_phrase){"parallel.loss=primary"});
    } else {
        set_one_of(dealer, "parallel.shard=none | parallel.shard=optimizer | parallel.shard=gradients | "
                           "parallel.shard=weights | parallel.shard=weights");
        if (below(dealer, 4) == 0 && (!dealer->has_pieces || tested_device_options().type == PT_DEVICE_CPU))
            set(dealer, (pt_phrase){"parallel.offload=optimizer"});
        if (below(dealer, 4))
            set(dealer, pt_phrase_of("parallel.micro_batches=%d", 1 + below(dealer, 2 * stages + 2)));
    }
    if (below(dealer, 2))
        draw_split(dealer, layers, stages * chunks);
    int shares = below(dealer, 6);
    if (shares < 3)
        draw_shares(dealer, groups / stages);
    else if (shares == 3)
        set(dealer, (pt_phrase){"parallel.shares=auto"});
    return layers;
}

void draw_config(dealer *dealer) {
    bool has_tied_head = draw_model(dealer, draw_layout(dealer));
    draw_training(dealer, has_tied_head);
}
