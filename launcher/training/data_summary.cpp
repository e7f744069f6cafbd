#include "launcher/training/data_summary.h"

#include <set>

#include <fmt/format.h>

#include "core/units.h"
#include "launcher/config/keys.h"

namespace plait {

RecordTotals record_totals(const Blend& data) {
  RecordTotals totals;
  for (const Source& source : data.sources()) {
    const PackedRecords* records = source.samples.records();
    if (records == nullptr) continue;
    totals.records += records->records();
    totals.cut_records += records->cut_records();
    totals.samples += records->samples();
    totals.padding += records->samples() * source.samples.seq_len() - records->filled_places();
  }
  return totals;
}

std::string describe_packing(const Blend& data) {
  const RecordTotals totals = record_totals(data);
  if (totals.records == 0) return "";
  const Index places = totals.samples * data.sources().front().samples.seq_len();
  return fmt::format("{} in {}, {:.1f}% padding", counted(totals.records, "record"),
                     counted(totals.samples, "sample"), 100.0 * totals.padding / places);
}

std::string packing_names(const Blend& data) {
  std::set<PackingMode> modes;
  for (const Source& source : data.sources()) modes.insert(source.samples.packing());
  std::string names;
  for (const PackingMode mode : modes)
    names.append(names.empty() ? "" : " and ").append(name_of(mode));
  return names;
}

std::vector<double> epochs_by_source(const Blend& data, Index position) {
  const std::vector<Index> given = data.given_before(position);
  std::vector<double> epochs(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    epochs[i] = static_cast<double>(given[i]) / data.sources()[i].samples.count();
  }
  return epochs;
}

std::string source_table(const Blend& data, Index position) {
  if (!data.has_weights()) return "";
  const std::vector<double> epochs = epochs_by_source(data, position);
  std::string table = fmt::format("{:>15}{:>9}{:>18}  source\n", "share", "epochs", "tokens");
  for (std::size_t i = 0; i < epochs.size(); ++i) {
    const Source& source = data.sources()[i];
    table += fmt::format("{:>14.2f}% {:>8.2f} {:>17}  {}\n", 100 * data.shares()[i], epochs[i],
                         format_count(source.samples.tokens().size()), source.name);
  }
  return table;
}

}  // namespace plait
