#include "harness/libraries/torch/device/attention_math.h"

#include <limits>

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

namespace ranktest::internal {
namespace {

using at::Tensor;

// Goes through the queries. Two with the same seed drop the same weights.
class QueryBlocks {
 public:
  explicit QueryBlocks(const Attention& given)
      : given_(given),
        keys_(ForAllHeads(given.key)),
        values_(ForAllHeads(given.value)),
        generator_(at::detail::createCPUGenerator(given.seed)) {}

  bool Next() {
    first_ += rows_;
    rows_ = std::min(kRows, given_.query.size(2) - first_);
    seen_ = keys_.size(2);
    if (given_.diagonal)
      seen_ = std::clamp<std::int64_t>(first_ + rows_ + *given_.diagonal, 1, seen_);
    return rows_ > 0;
  }

  // The block's part of what has a row for each query, or for each key.
  Tensor OfQueries(const Tensor& all) const { return all.narrow(2, first_, rows_); }
  Tensor OfKeys(const Tensor& all) const { return all.narrow(2, 0, seen_); }
  Tensor OfPairs(const Tensor& all) const { return OfQueries(all).narrow(3, 0, seen_); }

  Tensor queries() const { return OfQueries(given_.query).to(at::kFloat) * given_.scale; }
  Tensor keys() const { return OfKeys(keys_); }
  Tensor values() const { return OfKeys(values_); }

  Tensor Scores() const {
    Tensor scores = queries().matmul(keys().mT());
    if (given_.bias.defined()) scores += OfPairs(given_.bias);
    if (given_.diagonal) {
      const Tensor hidden =
          at::full({rows_, seen_}, -std::numeric_limits<float>::infinity(), at::kFloat);
      scores += hidden.triu(first_ + *given_.diagonal + 1);
    }
    return scores;
  }

  // What dropout multiplies the weights with.
  Tensor DrawFactors(const Tensor& weights) {
    if (given_.dropout == 0) return weights.new_ones({});
    const double kept = 1 - given_.dropout;
    return at::empty_like(weights).bernoulli_(kept, generator_).div_(kept == 0 ? 1 : kept);
  }

 private:
  static constexpr std::int64_t kRows = 64;

  Tensor ForAllHeads(const Tensor& tensor) const {
    return tensor.to(at::kFloat).repeat_interleave(given_.query.size(1) / tensor.size(1), 1);
  }

  const Attention& given_;
  Tensor keys_, values_;
  at::Generator generator_;
  std::int64_t first_ = 0, rows_ = 0, seen_ = 0;
};

Tensor ZerosByHead(const Attention& given, std::int64_t rows, std::int64_t columns) {
  return at::zeros({given.query.size(0), given.query.size(1), rows, columns}, at::kFloat);
}

}  // namespace

Attended Attend(const Attention& given) {
  const Tensor result = ZerosByHead(given, given.query.size(2), given.value.size(3));
  const Tensor log_sums = ZerosByHead(given, given.query.size(2), 1);
  for (QueryBlocks block(given); block.Next();) {
    Tensor weights = block.Scores();
    // A query that sees no key gives zeros.
    const Tensor top = weights.amax(3, true);
    const Tensor is_blind = top.isneginf();
    weights.sub_(top.masked_fill_(is_blind, 0)).exp_();
    const Tensor sums = weights.sum(3, true).masked_fill_(is_blind, 1);
    weights *= block.DrawFactors(weights);
    block.OfQueries(result).copy_(weights.matmul(block.values()) / sums);
    block.OfQueries(log_sums).copy_(top + sums.log());
  }
  return {result, log_sums.squeeze(3)};
}

AttentionGrads GradsOf(const Attention& given, const Attended& attended, const at::Tensor& grad,
                       bool for_bias) {
  const std::int64_t queries = given.query.size(2);
  const std::int64_t keys = given.key.size(2);
  const AttentionGrads all{ZerosByHead(given, queries, given.query.size(3)),
                           ZerosByHead(given, keys, given.key.size(3)),
                           ZerosByHead(given, keys, given.value.size(3)),
                           for_bias ? ZerosByHead(given, queries, keys) : Tensor()};
  for (QueryBlocks block(given); block.Next();) {
    const Tensor weights =
        block.Scores().sub_(block.OfQueries(attended.log_sums).unsqueeze(3)).exp_();
    const Tensor factors = block.DrawFactors(weights);
    const Tensor own = block.OfQueries(grad).to(at::kFloat);
    const Tensor mean = (own * block.OfQueries(attended.result)).sum(3, true);
    const Tensor of_scores = own.matmul(block.values().mT()).mul_(factors).sub_(mean).mul_(weights);
    block.OfQueries(all.query).copy_(of_scores.matmul(block.keys()) * given.scale);
    block.OfKeys(all.key).add_(of_scores.mT().matmul(block.queries()));
    block.OfKeys(all.value).add_(weights.mul_(factors).mT().matmul(own));
    if (for_bias) block.OfPairs(all.bias).copy_(of_scores);
  }
  return {all.query, all.key.unflatten(1, {given.key.size(1), -1}).sum(2),
          all.value.unflatten(1, {given.value.size(1), -1}).sum(2), all.bias};
}

}  // namespace ranktest::internal
