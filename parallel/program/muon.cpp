// Muon orthogonalises whole matrices, but ZeRO cuts them anywhere and tensor ranks hold strips. So
// each matrix is given to one replica, and there to one tensor rank. Its momentum is gathered on
// that rank, and the update goes back by reductions to which the others add zeros. No layout
// changes a bit. A rank orthogonalises its matrices in batches of one shape.

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <span>

#include "parallel/optimizer/slots.h"
#include "parallel/program/newton_schulz.h"
#include "parallel/program/offload.h"
#include "parallel/program/update.h"

namespace plait {
namespace {

constexpr double momentum_beta = 0.95;
// So many matrices for each rank are enough to divide evenly. More would only hold more memory.
constexpr Index matrices_per_rank = 8;
// And a batch of so many elements is enough to fill a chip.
constexpr Index batch_elements = Index{1} << 26;

// A part of a parameter, and what this tensor rank has of it.
struct WholeMatrix {
  struct Strip {
    const Piece* piece = nullptr;
    Region region;  // Of the parameter.
    Tensor held;    // Its direction, and later its update, if the matrix has other strips.

    Tensor in_bucket(const Tensor& flat) const {
      return flat.slice_columns(piece->elements())
          .reshaped(piece->region.rows.size(), piece->region.columns.size())
          .slice(region.within(piece->region));
    }
  };

  const Bucket* bucket = nullptr;
  Region region;
  std::vector<Strip> strips;
  NewtonSchulz* batch = nullptr;  // Null if another tensor rank orthogonalises it.
  Index place = 0;                // In the batch.

  double cost() const {
    return 1.0 * region.size() * std::min(region.rows.size(), region.columns.size());
  }
  // In a row of at least its size.
  Tensor shaped(const Tensor& row) const {
    return row.slice_columns({0, region.size()})
        .reshaped(region.rows.size(), region.columns.size());
  }
};

// Matrices that follow each other both in a bucket and in a batch, as experts do.
struct Run {
  NewtonSchulz* batch;
  Range places;
  Tensor in_bucket;
};

class MuonWriter {
 public:
  MuonWriter(RoutineWriter& writer, const Graph& graph, const OptimizerSettings& settings,
             const Tensor& squared_norm)
      : writer_(writer),
        program_(writer.program()),
        graph_(graph),
        settings_(settings),
        squared_norm_(squared_norm),
        ranks_(program_.here.size(tensor_axis)),
        rank_(program_.here.index(tensor_axis)) {}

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
      if (!bucket.uses_muon()) continue;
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

  void run_elementwise(const Kernel& kernel) { write_elementwise(writer_, {&kernel, 1}); }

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
    form_batches();
    for (const Bucket* bucket : wave_) fetch_directions(*bucket);
    for_each_round(&MuonWriter::join_strips);
    for (NewtonSchulz& batch : batches_) batch.iterate();
    for_each_round(&MuonWriter::return_strips);
    for (const Bucket* bucket : wave_) descend(*bucket);
    wave_.clear();
    matrices_.clear();
    batches_.clear();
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

  // Tensor ranks take the matrices in turn.
  void form_batches() {
    std::map<std::pair<Index, Index>, std::vector<WholeMatrix*>> by_shape;
    for (std::size_t index = rank_; index < matrices_.size(); index += ranks_) {
      const Region& region = matrices_[index].region;
      by_shape[{region.rows.size(), region.columns.size()}].push_back(&matrices_[index]);
    }
    for (const auto& [shape, matrices] : by_shape) {
      const auto [rows, columns] = shape;
      const Index count = std::ssize(matrices);
      const Index batches = std::min(count, divide_up(count * rows * columns, batch_elements));
      for (Index batch = 0; batch < batches; ++batch) {
        const Range members = shard_of(count, batches, batch);
        batches_.emplace_back(writer_, rows, columns, members.size(), precision());
        for (Index index = members.begin; index < members.end; ++index) {
          matrices[index]->batch = &batches_.back();
          matrices[index]->place = index - members.begin;
        }
      }
    }
  }

  DType precision() const { return wave_.front()->weights.type; }
  // Whether it goes straight from its bucket to its batch, and back.
  bool is_in_one_piece(const WholeMatrix& matrix) const {
    return ranks_ == 1 && matrix.strips.size() == 1;
  }

  // Of the matrices that are in one piece. `flat` is laid out as the bucket is.
  std::vector<Run> runs_in(const Bucket& bucket, const Tensor& flat) const {
    std::vector<Run> runs;
    for (const WholeMatrix& matrix : matrices_) {
      if (matrix.bucket != &bucket || !is_in_one_piece(matrix)) continue;
      const Tensor next = matrix.strips[0].in_bucket(flat);
      Run* last = runs.empty() ? nullptr : &runs.back();
      if (last != nullptr && last->batch == matrix.batch && last->places.end == matrix.place &&
          last->in_bucket.address + last->in_bucket.bytes() == next.address) {
        ++last->places.end;
        last->in_bucket.rows += next.rows;
      } else {
        runs.push_back({matrix.batch, {matrix.place, matrix.place + 1}, next});
      }
    }
    return runs;
  }

  // Of the other matrices.
  void for_each_strip(const Bucket& bucket, const std::function<void(WholeMatrix::Strip&)>& visit) {
    for (WholeMatrix& matrix : matrices_) {
      if (matrix.bucket != &bucket || is_in_one_piece(matrix)) continue;
      std::ranges::for_each(matrix.strips, visit);
    }
  }

  void fetch_directions(const Bucket& bucket) {
    const Tensor directions = scratch(1, bucket.size);
    run_elementwise(kernel::NesterovMomentum{
        momentum_beta, static_cast<float>(settings_.clip_norm), squared_norm_,
        bucket.own_part(bucket.gradients), slot_in(bucket.slots, slot::momentum),
        bucket.own_part(directions), program_.ports.gradient_step});
    if (bucket.zero > 0) writer_.run(bucket.group, bucket.gather(directions, directions));
    for (const Run& run : runs_in(bucket, directions)) {
      run.batch->load(run.places.begin, run.in_bucket);
    }
    for_each_strip(bucket, [&](WholeMatrix::Strip& strip) {
      strip.held = scratch(strip.region.rows.size(), strip.region.columns.size());
      writer_.run(kernel::Copy{strip.in_bucket(directions), strip.held});
    });
  }

  // A matrix for each tensor rank, or fewer. They meet in a buffer that has a row for each rank.
  using Round = std::span<const WholeMatrix>;

  void for_each_round(void (MuonWriter::*write_round)(Round)) {
    for (Round left = matrices_; !left.empty();) {
      const Round round = left.first(std::min(ranks_, left.size()));
      left = left.subspan(round.size());
      if (!is_in_one_piece(round[0])) (this->*write_round)(round);
    }
  }

  Tensor new_meeting(Round round, DType type) {
    Index largest = 0;
    for (const WholeMatrix& matrix : round) largest = std::max(largest, matrix.region.size());
    return scratch(ranks_, round_up(largest, 64), type);
  }

  static void for_each_place(Round round, const Tensor& meeting, const auto& visit) {
    for (Index index = 0; index < std::ssize(round); ++index) {
      const WholeMatrix& matrix = round[index];
      const Tensor whole = matrix.shaped(meeting.slice_row(index));
      for (const WholeMatrix::Strip& strip : matrix.strips) {
        visit(strip, whole.slice(strip.region.within(matrix.region)));
      }
    }
  }

  void join_strips(Round round) {
    const Tensor meeting = new_meeting(round, DType::f32), own = meeting.slice_row(rank_);
    writer_.run(kernel::Zero{meeting});
    for_each_place(round, meeting, [&](const WholeMatrix::Strip& strip, const Tensor& place) {
      if (!strip.piece->copy) writer_.run(kernel::Copy{strip.held, place});
    });
    writer_.run(tensor_axis, {Transfer::Kind::reduce_scatter, meeting, own});
    if (rank_ >= round.size()) return;
    const WholeMatrix& matrix = round[rank_];
    matrix.batch->load(matrix.place, matrix.shaped(own));
  }

  void return_strips(Round round) {
    const Tensor meeting = new_meeting(round, precision()), own = meeting.slice_row(rank_);
    if (rank_ < round.size()) {
      const WholeMatrix& matrix = round[rank_];
      writer_.run(kernel::Copy{matrix.batch->results({matrix.place, matrix.place + 1}),
                               matrix.shaped(own)});
    }
    writer_.run(tensor_axis, {Transfer::Kind::all_gather, own, meeting});
    for_each_place(round, meeting, [&](const WholeMatrix::Strip& strip, const Tensor& place) {
      writer_.run(kernel::Copy{place, strip.held});
    });
  }

  void descend(const Bucket& bucket) {
    const Tensor updates = scratch(1, bucket.size);
    if (program_.groups[bucket.group].size > 1) writer_.run(kernel::Zero{updates});
    for (const Run& run : runs_in(bucket, updates)) {
      writer_.run(kernel::Copy{run.batch->results(run.places), run.in_bucket});
    }
    for_each_strip(bucket, [&](const WholeMatrix::Strip& strip) {
      writer_.run(kernel::Copy{strip.held, strip.in_bucket(updates)});
    });
    writer_.run(bucket.group, bucket.reduce(updates));
    run_elementwise(kernel::Descend{static_cast<float>(settings_.weight_decay),
                                    program_.ports.rates, squared_norm_, bucket.own_part(updates),
                                    bucket.master, bucket.rounded_weights()});
  }

  RoutineWriter& writer_;
  Program& program_;
  const Graph& graph_;
  const OptimizerSettings& settings_;
  Tensor squared_norm_;
  std::size_t ranks_, rank_;  // Of the tensor axis.
  std::vector<const Bucket*> wave_;
  std::vector<WholeMatrix> matrices_;  // Of the wave: first all, and then this replica's.
  std::deque<NewtonSchulz> batches_;
};

}  // namespace

void write_muon(RoutineWriter& writer, const Buckets& buckets, const Graph& graph,
                const OptimizerSettings& settings, const Tensor& squared_norm) {
  MuonWriter(writer, graph, settings, squared_norm).write(buckets);
}

}  // namespace plait
