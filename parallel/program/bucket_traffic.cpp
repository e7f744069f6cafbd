#include "parallel/program/bucket_traffic.h"

#include <algorithm>
#include <utility>

#include "core/mapped.h"

namespace plait {

// The visits to weights or to gradients, by their first step. A matrix that two blocks use, as a
// tied one is, is visited twice rather than held in between.
static std::vector<Visit> visits_of(std::span<const Step> steps, const StageCode& code,
                                    const Buckets& buckets, Buffer::Role role) {
  std::vector<Visit> visits;
  std::vector<int> latest(buckets.list.size(), -1);  // By bucket.
  for (int step = 0; step < std::ssize(steps); ++step) {
    for_each_tensor(steps[step], [&](const Tensor& tensor, Access) {
      if (!code.has_role(tensor, role)) return;
      const int bucket = buckets.homes[code.buffers[tensor.buffer].index].bucket;
      int& visit = latest[bucket];
      if (visit < 0 || (!buckets.list[bucket].has_vectors() &&
                        steps[visits[visit].last_step].block != steps[step].block)) {
        visit = static_cast<int>(visits.size());
        visits.push_back({bucket, step});
      }
      visits[visit].last_step = step;
    });
  }
  return visits;
}

BucketTraffic::BucketTraffic(RoutineWriter& writer, const Buckets& buckets)
    : writer_(writer),
      buckets_(buckets),
      weights_(mapped(buckets.list, &Bucket::weights)),
      gradients_(mapped(buckets.list, &Bucket::gradients)),
      started_(buckets.homes.size()),
      reduced_(buckets.list.size()),
      gradient_visits_left_(buckets.list.size()) {}

void BucketTraffic::expect(std::span<const Step> steps, const StageCode& code) {
  for (const Visit& visit : visits_of(steps, code, buckets_, Buffer::Role::gradient)) {
    ++gradient_visits_left_[visit.bucket];
  }
}

BucketTraffic::Pass BucketTraffic::begin(std::span<const Step> steps, const StageCode& code) {
  if (buckets_.zero >= 2) finish();
  Pass pass;
  if (buckets_.zero == 3)
    pass.weight_visits = visits_of(steps, code, buckets_, Buffer::Role::weight);
  std::erase_if(pass.weight_visits,
                [&](const Visit& visit) { return buckets_.list[visit.bucket].zero < 3; });
  pass.gradient_visits = visits_of(steps, code, buckets_, Buffer::Role::gradient);
  pass.closing = pass.gradient_visits;
  std::ranges::stable_sort(pass.closing, {}, &Visit::last_step);
  return pass;
}

void BucketTraffic::before_step(Pass& pass, int step) {
  for (std::size_t& visit = pass.next_weight; visit < pass.weight_visits.size(); ++visit) {
    if (pass.weight_visits[visit].first_step != step) break;
    while (pass.gathers.size() < std::min(visit + 2, pass.weight_visits.size())) {
      pass.gathers.push_back(start_gather(pass.weight_visits[pass.gathers.size()].bucket));
    }
    writer_.finish(pass.gathers[visit].pending);
    weights_[pass.gathers[visit].bucket] = pass.gathers[visit].whole;
  }
  for (; pass.next_gradient < pass.gradient_visits.size(); ++pass.next_gradient) {
    const Visit& visit = pass.gradient_visits[pass.next_gradient];
    if (visit.first_step != step) break;
    const Bucket& bucket = buckets_.list[visit.bucket];
    if (bucket.zero < 2) continue;
    gradients_[visit.bucket] = writer_.program().allocate(Allocation::Kind::scratch,
                                                          bucket.gradients.type, 1, bucket.size);
    for (const Piece& piece : bucket.pieces) started_[piece.parameter] = false;
  }
}

void BucketTraffic::after_step(Pass& pass, int step) {
  while (pass.next_closing < pass.closing.size() &&
         pass.closing[pass.next_closing].last_step == step) {
    close_gradient_visit(pass.closing[pass.next_closing++].bucket);
  }
}

void BucketTraffic::finish() {
  for (const InFlight& reduction : std::exchange(reductions_, {})) {
    writer_.finish(reduction.pending);
    if (!reduction.adds_to_shard) continue;
    const Bucket& bucket = buckets_.list[reduction.bucket];
    writer_.run(kernel::Copy{bucket.own_part(reduction.whole), bucket.gradients, true});
  }
}

Tensor BucketTraffic::weight(int parameter) const {
  const auto [index, elements] = buckets_.homes[parameter];
  const Bucket& bucket = buckets_.list[index];
  if (!bucket.own_parameters.contains(elements.begin)) {
    return weights_[index].slice_columns(elements);
  }
  return bucket.own_part(bucket.weights).slice_columns(elements.shifted(-bucket.own.begin));
}

Tensor BucketTraffic::gradient(int parameter) const {
  const auto [index, elements] = buckets_.homes[parameter];
  return gradients_[index].slice_columns(elements);
}

bool BucketTraffic::starts_gradient(int parameter) {
  const bool first = !started_[parameter];
  started_[parameter] = true;
  return first;
}

BucketTraffic::InFlight BucketTraffic::start_gather(int bucket) {
  const Bucket& source = buckets_.list[bucket];
  const Tensor whole =
      writer_.program().allocate(Allocation::Kind::scratch, source.weights.type, 1, source.size);
  return {bucket, whole, writer_.start(source.group, source.gather_weights(whole))};
}

// From stage 2 the whole gradient exists only during a visit, and one is reduced at a time.
// Below it, the gradient adds up in place and is reduced once.
void BucketTraffic::close_gradient_visit(int bucket) {
  const bool last = --gradient_visits_left_[bucket] == 0;
  const Bucket& target = buckets_.list[bucket];
  if (target.zero >= 2) {
    finish();
  } else if (!last) {
    return;
  }
  for (const Piece& piece : target.pieces) {
    if (starts_gradient(piece.parameter)) writer_.run(kernel::Zero{gradient(piece.parameter)});
  }
  const Tensor& whole = gradients_[bucket];
  Transfer reduction = target.reduce(whole);
  // The first goes straight into the rank's shard, and later ones are added to it.
  const bool adds = reduced_[bucket];
  if (target.zero >= 2 && !adds) reduction.output = target.gradients;
  reduced_[bucket] = true;
  reductions_.push_back({bucket, whole, writer_.start(target.group, reduction), adds});
}

}  // namespace plait
