#include "core/kernel.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "core/error.h"

namespace plait {
namespace {

using namespace kernel;

// What a kernel's `list_operands` is given. Calls visit(tensor, access) on each.
template <class Visit>
struct OperandList {
  Visit visit;

  constexpr auto& reads(auto&... tensors) { return add(Access::read, tensors...); }
  constexpr auto& writes(auto&... tensors) { return add(Access::write, tensors...); }
  constexpr auto& updates(auto&... tensors) { return add(Access::update, tensors...); }
  constexpr auto& sums(bool accumulate, auto&... tensors) {
    return add(accumulate ? Access::update : Access::write, tensors...);
  }
  constexpr OperandList& add(Access access, auto&... tensors) {
    (visit(tensors, access), ...);
    return *this;
  }
};

template <class T, class... Fields>
constexpr int tensors_in();

// Initialises a field of any type, and counts the tensors in it.
struct CountedField {
  int* tensors;

  template <class T>
  constexpr operator T() const {
    *tensors += tensors_in<T>();
    return T{};
  }
};

// Counts T's members of type Tensor at any depth, by initialising as many fields as it has.
template <class T, class... Fields>
constexpr int tensors_in() {
  if constexpr (std::is_same_v<T, Tensor>) {
    return 1;
  } else if constexpr (!std::is_aggregate_v<T>) {
    return 0;
  } else if constexpr (requires { T{Fields{}..., CountedField{}}; }) {
    return tensors_in<T, Fields..., CountedField>();
  } else {
    int tensors = 0;
    [[maybe_unused]] const T counted{Fields{&tensors}...};
    return tensors;
  }
}

template <class K>
constexpr void list_all_operands(K& k, auto& list) {
  if constexpr (Fused<K>) {
    std::apply([&](auto... part) { (list_all_operands(k.*part, list), ...); }, K::parts);
  } else {
    k.list_operands(list);
  }
}

template <class K>
constexpr bool lists_each_tensor_once() {
  std::array<const Tensor*, tensors_in<K>()> listed{};
  std::size_t count = 0;
  bool repeats = false;
  const auto note = [&](const Tensor& tensor, Access) {
    repeats = repeats || std::ranges::count(listed, &tensor) > 0;
    if (!repeats) listed[count++] = &tensor;
  };
  K k{};
  OperandList<decltype(note)> list{note};
  list_all_operands(k, list);
  return !repeats && count == listed.size();
}

// Calls `visit` on the kernel, or on each of its parts if it is fused.
template <class AnyKernel, class Visit>
void for_each_unfused(AnyKernel& kernel, const Visit& visit) {
  const auto visit_parts = [&]<class K>(K& k) {
    static_assert(lists_each_tensor_once<std::remove_const_t<K>>(),
                  "This kernel's `list_operands` or `parts` must name each of its tensors once.");
    if constexpr (Fused<K>) {
      for_each_part(k, visit);
    } else {
      visit(k);
    }
  };
  std::visit(visit_parts, kernel);
}

}  // namespace

void for_each_tensor(Kernel& kernel, const std::function<void(Tensor&, Access)>& visit) {
  const auto visit_if_present = [&](Tensor& tensor, Access access) {
    if (tensor) visit(tensor, access);
  };
  OperandList<decltype(visit_if_present)> list{visit_if_present};
  for_each_unfused(kernel, [&](auto& k) { k.list_operands(list); });
}

void for_each_tensor(const Kernel& kernel,
                     const std::function<void(const Tensor&, Access)>& visit) {
  for_each_tensor(const_cast<Kernel&>(kernel),
                  [&](Tensor& tensor, Access access) { visit(tensor, access); });
}

void stop_accumulating(Kernel& kernel) {
  for_each_unfused(kernel, [](auto& k) {
    if constexpr (requires { k.accumulate; }) k.accumulate = false;
  });
}

void report_range_to(Kernel& kernel, const Tensor& out_of_range) {
  for_each_unfused(kernel, [&](auto& k) {
    if constexpr (requires { k.grid; }) {
      if (k.grid) k.grid.out_of_range = out_of_range;
    }
  });
}

void keep_tokens(Kernel& kernel, Index count) {
  for_each_unfused(kernel, [&]<class K>(K& k) {
    if constexpr (requires { k.keep_tokens(count); }) {
      k.keep_tokens(count);
    } else {
      fail("the kernel {} cannot be cut down to fewer tokens.", K::name);
    }
  });
}

std::string_view name_of(const Kernel& kernel) {
  return std::visit([]<class K>(const K&) { return K::name; }, kernel);
}

const Matmul* matmul_in(const Kernel& kernel) {
  const Matmul* found = nullptr;
  for_each_unfused(kernel, [&]<class K>(const K& k) {
    if constexpr (std::is_base_of_v<Matmul, K>) found = &k;
  });
  return found;
}

const Routing* routing_in(const Kernel& kernel) {
  const Routing* found = nullptr;
  for_each_unfused(kernel, [&]<class K>(const K& k) {
    if constexpr (requires { k.routing; } && !std::is_same_v<K, RouteTokens>) found = &k.routing;
  });
  return found;
}

double executed_flops(const Kernel& kernel) {
  double flops = 0;
  for_each_unfused(kernel, [&](const auto& k) {
    if constexpr (requires { k.flops(); }) flops += k.flops();
  });
  return flops;
}

}  // namespace plait
