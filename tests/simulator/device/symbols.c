#include "device/symbols.h"

#include "device/process.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct module {
    struct module *next;
    uintptr_t base;
    const ElfW(Sym) * symbols;
    size_t symbol_count;
    const char *names;
    struct shared_variable *variables;
};

struct search {
    uintptr_t code;
    const struct module *module;
    struct thread_locals locals;
};

static struct module *modules;

/* A local symbol follows the one that names its source file. The others all get 0. */
static size_t source_of(const struct module *module, size_t index) {
    if (ELF64_ST_BIND(module->symbols[index].st_info) != STB_LOCAL)
        return 0;
    while (index && ELF64_ST_TYPE(module->symbols[index].st_info) != STT_FILE)
        index--;
    return index;
}

static void list_variables(struct module *module) {
    for (size_t index = 0; index < module->symbol_count; index++) {
        /* _ZZ starts the name of a static inside a C++ function, which spares the host's C variables. */
        const ElfW(Sym) *symbol = &module->symbols[index];
        const char *name = module->names + symbol->st_name;
        if (ELF64_ST_TYPE(symbol->st_info) != STT_TLS || strncmp(name, "_ZZ", 3) != 0)
            continue;
        struct shared_variable *variable = simulated_allocate(sizeof *variable);
        *variable = (struct shared_variable){module->variables, symbol->st_value, symbol->st_size, name,
                                             source_of(module, index)};
        module->variables = variable;
    }
}

/* The file stays mapped, for its names. */
static void read_file(struct module *module, const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    struct stat status;
    char *image =
        fstat(file, &status) == 0 ? mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
    close(file);
    if (!image || image == MAP_FAILED)
        return;
    const ElfW(Ehdr) *header = (const void *)image;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
    for (int section = 0; section < header->e_shnum; section++) {
        if (sections[section].sh_type != SHT_SYMTAB)
            continue;
        module->symbols = (const void *)(image + sections[section].sh_offset);
        module->symbol_count = sections[section].sh_size / sizeof *module->symbols;
        module->names = image + sections[sections[section].sh_link].sh_offset;
        list_variables(module);
    }
}

static const struct module *find_module(const struct dl_phdr_info *loaded) {
    for (const struct module *module = modules; module; module = module->next)
        if (module->base == loaded->dlpi_addr)
            return module;
    struct module *module = simulated_allocate(sizeof *module);
    *module = (struct module){.next = modules, .base = loaded->dlpi_addr};
    modules = module;
    read_file(module, *loaded->dlpi_name ? loaded->dlpi_name : "/proc/self/exe");
    return module;
}

static int stop_if_it_holds_code(struct dl_phdr_info *loaded, size_t size, void *state) {
    (void)size;
    struct search *search = state;
    bool holds = false;
    size_t local_bytes = 0;
    for (int index = 0; index < loaded->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &loaded->dlpi_phdr[index];
        holds |= segment->p_type == PT_LOAD &&
                 search->code - loaded->dlpi_addr - segment->p_vaddr < segment->p_memsz;
        if (segment->p_type == PT_TLS)
            local_bytes = segment->p_memsz;
    }
    if (holds) {
        search->module = find_module(loaded);
        search->locals =
            (struct thread_locals){loaded->dlpi_tls_data, local_bytes, search->module->variables};
    }
    return holds;
}

static struct search search_for(const void *code) {
    struct search search = {.code = (uintptr_t)code};
    dl_iterate_phdr(stop_if_it_holds_code, &search);
    return search;
}

struct thread_locals symbols_thread_locals(const void *code) {
    return search_for(code).locals;
}

/* A static of the function _Z<encoding> is named _ZZ<encoding>E<its own name>. */
static size_t bytes_declared_in(const struct module *module, size_t function) {
    const char *name = module->names + module->symbols[function].st_name;
    if (strncmp(name, "_Z", 2) != 0)
        return 0;
    const char *encoding = name + 2;
    size_t length = strlen(encoding), source = source_of(module, function), bytes = 0;
    for (const struct shared_variable *variable = module->variables; variable; variable = variable->next)
        if (variable->source == source && strncmp(variable->name + 3, encoding, length) == 0 &&
            variable->name[3 + length] == 'E')
            bytes += variable->bytes;
    return bytes;
}

size_t symbols_static_shared_bytes(const void *function) {
    const struct module *module = search_for(function).module;
    for (size_t index = 0; module && index < module->symbol_count; index++) {
        const ElfW(Sym) *symbol = &module->symbols[index];
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
            module->base + symbol->st_value == (uintptr_t)function)
            return bytes_declared_in(module, index);
    }
    return 0;
}
