// Vectors made from ranges. C++20 has no std::ranges::to.
#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <ranges>
#include <vector>

namespace ringside {

template <typename Range, typename Make>
auto transformed(Range&& range, Make make) {
  std::vector<std::remove_cvref_t<std::invoke_result_t<Make, std::ranges::range_reference_t<Range>>>> all;
  all.reserve(std::ranges::size(range));
  for (auto&& one : std::forward<Range>(range)) all.push_back(std::invoke(make, one));
  return all;
}

template <typename Range, typename Test>
auto filtered(const Range& range, Test test) {
  std::vector<std::ranges::range_value_t<Range>> kept;
  std::ranges::copy_if(range, std::back_inserter(kept), test);
  return kept;
}

// Of a map, in the order of its keys.
template <typename Map>
auto values_of(Map map) {
  return transformed(map, [](auto& entry) { return std::move(entry.second); });
}

}  // namespace ringside
