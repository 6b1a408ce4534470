#include "runtime/data/builtin/catalog.h"

#include "runtime/data/builtin/cifar.h"

/* clang-format off */
static const pt_catalog_entry entries[PT_SYNTHETIC] = {
    [PT_FASHION_MNIST] = {
        .format = PT_FOUR_ARRAYS, .channels = 1, .side = 28,
        .class_names = "T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot",
        .publication = {
            .name = "fashion-mnist",
            .sources = {"https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
                        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"},
            .folders = {"FashionMNIST/raw", "raw"},
            .other_remedy = "Or install Debian's dataset-fashion-mnist",
            .most_bytes = 64 * PT_MIB,
            .namesake = &entries[PT_MNIST].publication,
            .files = {
                {"train-images-idx3-ubyte",
                 "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
                {"train-labels-idx1-ubyte",
                 "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
                {"t10k-images-idx3-ubyte",
                 "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
                {"t10k-labels-idx1-ubyte",
                 "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"}}}},
    [PT_MNIST] = {
        .format = PT_FOUR_ARRAYS, .channels = 1, .side = 28,
        .publication = {
            .name = "mnist",
            .sources = {"https://ossci-datasets.s3.amazonaws.com/mnist",
                        "https://storage.googleapis.com/cvdf-datasets/mnist",
                        "http://yann.lecun.com/exdb/mnist"},
            .folders = {"MNIST/raw", "raw"},
            .most_bytes = 64 * PT_MIB,
            .namesake = &entries[PT_FASHION_MNIST].publication,
            .files = {
                {"train-images-idx3-ubyte",
                 "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
                {"train-labels-idx1-ubyte",
                 "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
                {"t10k-images-idx3-ubyte",
                 "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"},
                {"t10k-labels-idx1-ubyte",
                 "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"}}}},
    [PT_CIFAR10] = {
        .format = PT_CIFAR_BATCHES, .channels = 3, .side = 32,
        .class_names = "airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck",
        .publication = {
            .name = "cifar10",
            .sources = {"https://www.cs.toronto.edu/~kriz", "https://cave.cs.toronto.edu/kriz"},
            .folders = {"cifar-10-batches-bin"},
            .other_remedy = "The Python version, which torchvision downloads, won't do",
            .most_bytes = 192 * PT_MIB,
            .archive = {"cifar-10-binary.tar.gz",
                        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
            .files = {
                {"data_batch_1.bin", "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5"},
                {"data_batch_2.bin", "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed"},
                {"data_batch_3.bin", "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67"},
                {"data_batch_4.bin", "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48"},
                {"data_batch_5.bin", "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add"},
                {"test_batch.bin", "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b"}}}},
};
/* clang-format on */

static bool is_public(pt_data_source source) {
    return (int)source < PT_LENGTH(entries);
}

pt_shape pt_data_source_shape(pt_data_source source) {
    return is_public(source) ? PT_SHAPE(entries[source].channels, entries[source].side, entries[source].side)
                             : (pt_shape){0};
}

static pt_status load_arrays(const pt_publication *publication, const pt_listener *listener,
                             pt_labelled_arrays *arrays) {
    pt_array *in_order[] = {&arrays->train_inputs, &arrays->train_labels, &arrays->test_inputs,
                            &arrays->test_labels};
    for (int i = 0; i < 4; i++) {
        PT_TRY(pt_publication_read(publication, i, listener, &in_order[i]->storage));
        PT_TRY_AT(pt_array_interpret(in_order[i]), "%s", publication->files[i].name);
    }
    return PT_OK;
}

static pt_status load_batches(const pt_publication *publication, const pt_listener *listener,
                              pt_file *batches, pt_labelled_arrays *arrays) {
    int count = 0;
    for (; count < PT_MOST_PUBLISHED_FILES && publication->files[count].name; count++)
        PT_TRY(pt_publication_read(publication, count, listener, &batches[count]));
    PT_TRY(pt_cifar_join(batches, count - 1, &arrays->train_inputs, &arrays->train_labels));
    return pt_cifar_join(batches + count - 1, 1, &arrays->test_inputs, &arrays->test_labels);
}

pt_status pt_catalog_load_entry(const pt_catalog_entry *entry, const pt_listener *listener,
                                pt_labelled_arrays *arrays) {
    if (entry->class_names)
        PT_TRY(pt_words_split(&arrays->class_names, entry->class_names, ","));
    if (entry->format == PT_FOUR_ARRAYS)
        return load_arrays(&entry->publication, listener, arrays);
    pt_file batches[PT_MOST_PUBLISHED_FILES] = {0};
    pt_status status = load_batches(&entry->publication, listener, batches, arrays);
    for (int i = 0; i < PT_LENGTH(batches); i++)
        pt_file_close(&batches[i]);
    return status;
}

pt_status pt_catalog_load(pt_data_source source, const pt_listener *listener, pt_labelled_arrays *arrays) {
    if (!is_public(source))
        return PT_FAIL("the catalog has only public data sets");
    return pt_catalog_load_entry(&entries[source], listener, arrays);
}

void pt_labelled_arrays_close(pt_labelled_arrays *arrays) {
    pt_array_close(&arrays->train_inputs);
    pt_array_close(&arrays->train_labels);
    pt_array_close(&arrays->test_inputs);
    pt_array_close(&arrays->test_labels);
    pt_words_destroy(&arrays->class_names);
}
