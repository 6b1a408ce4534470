#include "runtime/data/table/reading.h"

#include "runtime/io/formats/parquet.h"
#include "runtime/io/gzip.h"

pt_status pt_data_file_read(const pt_data_options *options, const char *path, bool is_of_labels,
                            pt_file *file) {
    PT_TRY(pt_gzip_read(path, file));
    if (!pt_parquet_recognise(file))
        return PT_OK;
    if (file->spill || (file->stamp != 0 && !file->mapped) || pt_path_has_suffix(path, ".gz"))
        return PT_REFUSE("Parquet is packed already; gunzip it");
    if (options->encoding)
        return PT_REFUSE("Parquet is always UTF-8; remove data.encoding");
    return pt_parquet_convert(
        path, &(pt_parquet_request){options->has_tokens && !is_of_labels, options->ignore, options->listener},
        file);
}
