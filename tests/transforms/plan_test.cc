// Checks, fusion and draws, none of which needs a pixel.

#include <string>
#include <variant>
#include <vector>

#include "headrace/transforms.h"
#include "support/support.h"
#include "transforms/ops/parsed_op.h"
#include "transforms/plan/check.h"
#include "transforms/plan/draw.h"
#include "transforms/plan/fields.h"
#include "transforms/plan/fuse.h"

namespace headrace {
namespace {

Nodes fused_nodes(const Field& field, const std::vector<Op>& ops) {
  const Field label = Field::label("label", {"a", "b"});
  const std::vector<const Field*> loaded = {&field, &label};
  FieldState state{.field = &field, .loaded = loaded, .dtype = field.dtype};
  std::optional<node::Write> write;
  if (field.type == FieldType::kImage) {
    state.image = ImageState{.channels = 3, .height = {32, 32}, .width = {32, 32}};
    write.emplace();
  }
  return fuse(check(nodes_of(ops), state).nodes, write);
}

std::string fused_image(const std::vector<Op>& ops) {
  return print(fused_nodes(Field::image("image"), ops));
}

std::string fused_floats(const std::vector<Op>& ops) {
  return print(fused_nodes(Field::floating("value", DType::kFloat32), ops));
}

Op identity_lambda() {
  return Lambda([](Array&, Random&) {}, "f");
}

TEST(Fusion, ConversionsBecomeOneWriteAfterTheGeometry) {
  EXPECT_EQ(fused_image({}), "Write(uint8)");
  EXPECT_EQ(fused_image({ToDtype(DType::kFloat32), Compose({RandomCrop(8), Normalize(100, 4)}),
                         RandomHorizontalFlip(), ChannelsLast(), ToDtype(DType::kFloat16)}),
            "RandomCrop(size=8) -> RandomHorizontalFlip() -> "
            "Write(float16, offset=100, scale=0.25; channels last)");
}

TEST(Fusion, LeavingA16BitTypeKeepsItsRounding) {
  EXPECT_EQ(fused_image({ToDtype(DType::kBFloat16), Normalize(1, 2), ToDtype(DType::kFloat32),
                         Normalize(0, 4)}),
            "Write(bfloat16, offset=1, scale=0.5; float32, scale=0.25)");
}

TEST(Fusion, ErasingAfterAConversionBecomesAPatchOnThePixelsScale) {
  EXPECT_EQ(fused_image({Cutout(4), ToTensor(), Cutout(6, 1, 1)}),
            "Cutout(length=4) -> Patch(Cutout(length=6, value=1), mean=255) -> "
            "Write(float32, scale=0.00392157)");
}

TEST(Fusion, EachStageKeepsItsPlaceAroundTheWrite) {
  EXPECT_EQ(fused_image({identity_lambda(), ToDtype(DType::kFloat32), identity_lambda(),
                         ToDtype(DType::kFloat16), RandomChoice({MixUp(), CutMix()})}),
            "Lambda(f) -> Write(float32) -> Lambda(f) -> Cast(float16) -> "
            "RandomChoice([MixUp()], [CutMix()])");
}

TEST(Fusion, ConversionsMoveOutOfAChoice) {
  const Op to_float = ToDtype(DType::kFloat32);
  EXPECT_EQ(fused_image({RandomChoice({Compose({RandomInvert(), to_float}), to_float}),
                         RandomApply({to_float})}),
            "RandomChoice([RandomInvert()], []) -> Write(float32)");
  EXPECT_THAT([&] { return fused_image({RandomApply({RandomInvert(), CutMix()})}); },
              fails_with<ArgumentError>("RandomApply: its ops work at different stages"));
}

TEST(Fusion, OnlyACastThatChangesNothingIsDropped) {
  const Op to_float = ToDtype(DType::kFloat32);
  EXPECT_EQ(fused_floats({to_float}), "");
  EXPECT_EQ(fused_floats({ToDtype(DType::kInt64), to_float, to_float}),
            "Cast(int64) -> Cast(float32)");
  EXPECT_EQ(fused_floats({identity_lambda(), to_float}), "Lambda(f) -> Cast(float32)");
}

TEST(Draws, NeedOnlyTheImagesSizeAndStopAtAUsersFunction) {
  const Nodes nodes = fused_nodes(
      Field::image("image"),
      {Pad(2), RandomApply({Resize({9, 18}), identity_lambda(), CenterCrop(4)}, 1), Pad(1)});
  NodeWalker walker;
  walker.start(std::span(nodes).first(nodes.size() - 1));  // Without the Write.
  Draws draws;
  draws.start({32, 32}, Random(0));
  const Node* user_call = draw_edits(walker, draws);
  ASSERT_NE(user_call, nullptr);
  EXPECT_EQ(user_call->op, "Lambda(f)");
  EXPECT_EQ(draws.edits().size(), 2);
  EXPECT_EQ(draws.size(), Size(9, 18));

  draws.continue_from({10, 20});
  EXPECT_EQ(draw_edits(walker, draws), nullptr);
  EXPECT_EQ(std::get<edit::Crop>(draws.edits()[0]).rect, Rect(3, 8, 4, 4));
  EXPECT_EQ(draws.size(), Size(6, 6));
}

TEST(Fields, TheFirstImageIsTheLoadedPictureThatIsStoredFirst) {
  using Names = std::vector<std::string>;
  const Schema stereo = {Field::mask("mask"), Field::image("left"), Field::image("right")};
  EXPECT_EQ(first_image(stereo, Names{"right", "left", "mask"}), 1);
  EXPECT_EQ(first_image(stereo, Names{"mask", "right"}), 2);
  EXPECT_EQ(first_image(stereo, Names{"mask"}), std::nullopt);
  EXPECT_EQ(first_image({Field::label("label"), Field::mask("mask")}, Names{"mask"}), 1);
}

}  // namespace
}  // namespace headrace
