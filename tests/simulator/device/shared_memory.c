#include "device/shared_memory.h"

#include "device/memory.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct variable {
    struct variable *next;
    size_t offset, bytes; /* within the module's thread-local block */
};

struct module {
    struct module *next;
    uintptr_t base;
    struct variable *variables;
};

static struct module *modules;
static _Alignas(16) char dynamic_memory[MAX_SHARED_BYTES];

void *simulated_dynamic_shared_memory(void) {
    return dynamic_memory;
}

static void read_symbols(struct module *module, const char *image) {
    const ElfW(Ehdr) *header = (const void *)image;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
    for (int section = 0; section < header->e_shnum; section++) {
        if (sections[section].sh_type != SHT_SYMTAB)
            continue;
        const ElfW(Sym) *symbols = (const void *)(image + sections[section].sh_offset);
        const char *names = image + sections[sections[section].sh_link].sh_offset;
        for (size_t index = 0; index < sections[section].sh_size / sizeof *symbols; index++) {
            /* _ZZ starts the name of a static inside a C++ function, which spares the host's C variables. */
            const ElfW(Sym) *symbol = &symbols[index];
            if (ELF64_ST_TYPE(symbol->st_info) != STT_TLS || strncmp(names + symbol->st_name, "_ZZ", 3) != 0)
                continue;
            struct variable *variable = simulated_allocate(sizeof *variable);
            *variable = (struct variable){module->variables, symbol->st_value, symbol->st_size};
            module->variables = variable;
        }
    }
}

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
    read_symbols(module, image);
    munmap(image, status.st_size);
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

static int poison_if_it_holds_code(struct dl_phdr_info *loaded, size_t size, void *code) {
    (void)size;
    bool holds = false;
    for (int index = 0; index < loaded->dlpi_phnum; index++) {
        const ElfW(Phdr) *segment = &loaded->dlpi_phdr[index];
        holds |= segment->p_type == PT_LOAD &&
                 *(uintptr_t *)code - loaded->dlpi_addr - segment->p_vaddr < segment->p_memsz;
    }
    if (holds && loaded->dlpi_tls_data)
        for (const struct variable *variable = find_module(loaded)->variables; variable;
             variable = variable->next)
            memset((char *)loaded->dlpi_tls_data + variable->offset, POISON_BYTE, variable->bytes);
    return holds;
}

void shared_memory_poison(const struct grid *grid) {
    uintptr_t code = (uintptr_t)grid->run_thread;
    dl_iterate_phdr(poison_if_it_holds_code, &code);
    memset(dynamic_memory, POISON_BYTE, grid->dynamic_shared_bytes);
}
