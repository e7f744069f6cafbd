// Muon orthogonalises whole matrices, but ZeRO cuts them anywhere and tensor ranks hold strips. So
// each matrix is dealt to one replica, and there to one tensor rank. Its direction travels to that
// rank, and the result travels back, in sums whose other terms are zeros. No layout changes a bit.

#include "parallel/program/muon.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>

#include "parallel/optimizer/slots.h"

namespace plait {
namespace {

constexpr double momentum_beta = 0.95;
constexpr int iterations = 5;
constexpr float least_norm = 1e-7F;
// X ← a X + (b A + c A²) X, where A = X Xᵀ.
constexpr float a = 3.4445F, b = -4.7750F, c = 2.0315F;
// The root mean square of AdamW's updates, which Muon's are scaled to.
constexpr float update_size = 0.2F;
// So many matrices for each rank are enough to deal evenly. More would only hold more memory.
constexpr Index matrices_per_rank = 8;

// A part of a parameter, and what this tensor rank has of it.
struct WholeMatrix {
  struct Strip {
    const Piece* piece = nullptr;
    Region region;  // Of the parameter.
    Tensor held;    // Its direction, and later its update.

    Tensor in_bucket(const Tensor& flat) const {
      return flat.slice_columns(piece->elements())
          .reshaped(piece->region.rows.size(), piece->region.columns.size())
          .slice(region.within(piece->region));
    }
  };

  const Bucket* bucket = nullptr;
  Region region;
  std::vector<Strip> strips;

  double cost() const {
    return 1.0 * region.size() * std::min(region.rows.size(), region.columns.size());
  }
  // In a row of at least its size.
  Tensor shaped(const Tensor& row) const {
    return row.slice_columns({0, region.size()})
        .reshaped(region.rows.size(), region.columns.size());
  }
};

class MuonWriter {
 public:
  MuonWriter(RoutineWriter& writer, const Graph& graph, const OptimizerSettings& settings,
             const Tensor& squared_norm)
      : writer_(writer),
        program_(writer.program()),
        graph_(graph),
        settings_(settings),
        squared_norm_(squared_norm) {}

  // Buckets are taken in waves, which are the same on all ranks of a stage.
  void write(const Buckets& buckets) {
    const MeshRank& here = program_.here;
    std::vector<std::vector<ValueId>> parameters(buckets.list.size());
    for (const ValueId id : buckets.values) {
      parameters[buckets.homes[graph_.values[id].index].bucket].push_back(id);
    }
    Index count = 0;
    for (std::size_t index = 0; index < buckets.list.size(); ++index) {
      const Bucket& bucket = buckets.list[index];
      if (!bucket.uses_muon) continue;
      wave_.push_back(&bucket);
      for (const ValueId id : parameters[index]) count += add_matrices(bucket, graph_.values[id]);
      if (count < matrices_per_rank * here.replicas() * here.size(tensor_axis)) continue;
      write_wave();
      count = 0;
    }
    write_wave();
  }

 private:
  Tensor scratch(Index rows, Index columns, DType type = DType::f32) {
    return program_.allocate(Allocation::Kind::scratch, type, rows, columns);
  }

  // Adds those of this rank's experts. Returns how many the parameter has in all.
  Index add_matrices(const Bucket& bucket, const ValueInfo& value) {
    const Parameter& parameter = graph_.parameters[value.index];
    const Region of_experts =
        value.placement[expert_axis]
            .regions(parameter.rows, parameter.columns, program_.here.index(expert_axis))
            .front();
    for (const ParameterPart& part : parameter.parts) {
      WholeMatrix matrix{&bucket, intersect(parameter.region_of(part), of_experts)};
      if (matrix.region.empty()) continue;
      for (const Piece& piece : bucket.pieces) {
        const Region common = intersect(piece.region, matrix.region);
        if (piece.parameter == value.index && !common.empty())
          matrix.strips.push_back({&piece, common});
      }
      matrices_.push_back(std::move(matrix));
    }
    return std::ssize(parameter.parts);
  }

  void write_wave() {
    keep_own_matrices();
    for (const Bucket* bucket : wave_) fetch_directions(*bucket);
    const std::size_t ranks = program_.here.size(tensor_axis);
    for (std::size_t first = 0; first < matrices_.size(); first += ranks) {
      orthogonalize_side_by_side(
          std::span(matrices_).subspan(first, std::min(ranks, matrices_.size() - first)));
    }
    for (const Bucket* bucket : wave_) descend(*bucket);
    wave_.clear();
    matrices_.clear();
  }

  // The largest first, each to the replica that has the least so far.
  void keep_own_matrices() {
    std::ranges::stable_sort(matrices_, std::greater(), &WholeMatrix::cost);
    std::map<int, std::vector<double>> loads;  // By group and replica.
    for (WholeMatrix& matrix : std::exchange(matrices_, {})) {
      std::vector<double>& load = loads[matrix.bucket->group];
      load.resize(program_.groups[matrix.bucket->group].size);
      const auto least = std::ranges::min_element(load);
      *least += matrix.cost();
      if (least - load.begin() == matrix.bucket->replica) matrices_.push_back(std::move(matrix));
    }
  }

  void for_each_strip(const Bucket& bucket, const std::function<void(WholeMatrix::Strip&)>& visit) {
    for (WholeMatrix& matrix : matrices_) {
      if (matrix.bucket == &bucket) std::ranges::for_each(matrix.strips, visit);
    }
  }

  void fetch_directions(const Bucket& bucket) {
    const Tensor directions = scratch(1, bucket.size);
    writer_.run(kernel::NesterovMomentum{
        momentum_beta, static_cast<float>(settings_.clip_norm), squared_norm_,
        bucket.own_part(bucket.gradients), slot_in(bucket.slots, slot::momentum),
        bucket.own_part(directions), program_.ports.gradient_step});
    if (bucket.zero > 0) writer_.run(bucket.group, bucket.gather(directions, directions));
    for_each_strip(bucket, [&](WholeMatrix::Strip& strip) {
      strip.held = scratch(strip.region.rows.size(), strip.region.columns.size());
      writer_.run(kernel::Copy{strip.in_bucket(directions), strip.held});
    });
  }

  // One for each tensor rank, or fewer.
  void orthogonalize_side_by_side(std::span<const WholeMatrix> matrices) {
    const int ranks = program_.here.size(tensor_axis);
    const int rank = program_.here.index(tensor_axis);
    if (ranks == 1 && matrices[0].strips.size() == 1) {
      return orthogonalize(matrices[0].strips[0].held, matrices[0].bucket->weights.type);
    }
    Index largest = 0;
    for (const WholeMatrix& matrix : matrices) largest = std::max(largest, matrix.region.size());
    const Tensor meeting = scratch(ranks, round_up(largest, 64));
    const auto for_each_place = [&](const auto& visit) {
      for (Index index = 0; index < std::ssize(matrices); ++index) {
        const WholeMatrix& matrix = matrices[index];
        for (const WholeMatrix::Strip& strip : matrix.strips) {
          visit(strip,
                matrix.shaped(meeting.slice_row(index)).slice(strip.region.within(matrix.region)));
        }
      }
    };
    writer_.run(kernel::Zero{meeting});
    for_each_place([&](const WholeMatrix::Strip& strip, const Tensor& place) {
      if (!strip.piece->copy) writer_.run(kernel::Copy{strip.held, place});
    });
    writer_.run(tensor_axis, {Transfer::Kind::reduce_scatter, meeting, meeting.slice_row(rank)});
    if (rank < std::ssize(matrices)) {
      orthogonalize(matrices[rank].shaped(meeting.slice_row(rank)),
                    matrices[rank].bucket->weights.type);
    }
    writer_.run(tensor_axis, {Transfer::Kind::all_gather, meeting.slice_row(rank), meeting});
    for_each_place([&](const WholeMatrix::Strip& strip, const Tensor& place) {
      writer_.run(kernel::Copy{place, strip.held});
    });
  }

  // Newton-Schulz iterations, in place. A tall matrix is multiplied from the other side, which is
  // the same as transposing it.
  void orthogonalize(const Tensor& matrix, DType precision) {
    const auto times = [&](const Tensor& x, float factor) {
      const Tensor out = scratch(x.rows, x.columns, precision);
      writer_.run(kernel::Multiply{.x = x, .factor = factor, .out = out});
      return out;
    };
    const Tensor squares = scratch(1, 1, DType::f64);
    Tensor x = scratch(matrix.rows, matrix.columns, precision);
    writer_.run(kernel::Zero{squares});
    writer_.run(kernel::SquareSum{matrix.reshaped(1, matrix.size()), squares});
    writer_.run(kernel::DivideByNorm{matrix, squares, least_norm, x});

    const bool tall = x.rows > x.columns;
    const auto [side, length] = std::minmax({x.rows, x.columns});
    for (int iteration = 1; iteration <= iterations; ++iteration) {
      const float scale = iteration < iterations ? 1 : update_size * std::sqrt(length);
      const Tensor gram = scratch(side, side, precision);
      writer_.run(
          kernel::Matmul{.a = x, .transpose_a = tall, .b = x, .transpose_b = !tall, .out = gram});
      const Tensor polynomial = times(gram, scale * b);
      writer_.run(kernel::Matmul{
          .a = times(gram, scale * c), .b = gram, .out = polynomial, .accumulate = true});
      const Tensor next = times(x, scale * a);
      writer_.run(kernel::Matmul{
          .a = tall ? x : polynomial, .b = tall ? polynomial : x, .out = next, .accumulate = true});
      x = next;
    }
    writer_.run(kernel::Copy{x, matrix});
  }

  void descend(const Bucket& bucket) {
    const Tensor updates = scratch(1, bucket.size);
    writer_.run(kernel::Zero{updates});
    for_each_strip(bucket, [&](const WholeMatrix::Strip& strip) {
      writer_.run(kernel::Copy{strip.held, strip.in_bucket(updates)});
    });
    writer_.run(bucket.group, bucket.reduce(updates));
    writer_.run(kernel::Descend{static_cast<float>(settings_.weight_decay), program_.ports.rates,
                                squared_norm_, bucket.own_part(updates), bucket.master,
                                bucket.rounded_weights()});
  }

  RoutineWriter& writer_;
  Program& program_;
  const Graph& graph_;
  const OptimizerSettings& settings_;
  Tensor squared_norm_;
  std::vector<const Bucket*> wave_;
  std::vector<WholeMatrix> matrices_;  // Of the wave: first all, and then this replica's.
};

}  // namespace

void write_muon(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                const OptimizerSettings& settings, const Tensor& squared_norm) {
  MuonWriter(writer, graph, settings, squared_norm).write(buckets);
}

}  // namespace plait
