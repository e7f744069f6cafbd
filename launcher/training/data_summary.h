#pragma once

// What `train` and `preview` tell people about the data.

#include <string>

#include "data/dataset/blend.h"

namespace plait {

// Summed over the sources that are packed as records.
struct RecordTotals {
  Index records = 0;
  Index cut_records = 0;
  Index samples = 0;
  Index padding = 0;
};
RecordTotals record_totals(const Blend& data);

// "1,200 records in 310 samples, 0.8% padding". Empty if nothing is packed as records.
std::string describe_packing(const Blend& data);

// What `data.packing` came to: "stream", or "stream and records" where the sources differ.
std::string packing_names(const Blend& data);

// How often each source has been read once the run reaches `position`.
std::vector<double> epochs_by_source(const Blend& data, Index position);

// Those, with each source's share and size, as indented lines. Empty if the data has no weights.
std::string source_table(const Blend& data, Index position);

}  // namespace plait
