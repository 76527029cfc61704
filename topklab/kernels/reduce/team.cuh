// Which threads work on which rows.
//
// A team of threads makes each output. Every member reads its share of the row, and then the members merge in pairs.
// The team's size makes the routine. In `unit` it is one thread, and nothing merges. In `plane` it lies within a warp,
// and merges by shuffles. In `cube` it spans the block, and its last levels go through shared memory.
//
// Where neighbouring rows are neighbours in memory, neighbouring threads take different rows so that their loads
// coalesce. Those are the columns, and a team's members then lie that many threads apart. In the bits of threadIdx.x:
//
//   |  group of columns  |  member of the team  |     column      |
//                         <-----team_bits------> <--column_bits-->
#pragma once
#include "instructions.cuh"
#include "topklab/layout.cuh"

namespace topklab {

using Address = Conditional<ADDRESS_BITS == 32, u32, u64>;

// A vector of WIDTH elements holds either neighbours along the axis (parallel), or one element each of neighbouring
// rows (perpendicular). So one of these two is WIDTH, and the other is 1.
constexpr int ALONG_AXIS = PERPENDICULAR ? 1 : WIDTH;
constexpr int OUTPUTS = WIDTH / ALONG_AXIS;

// The launch settings. launch.py packs them.
struct Teams {
  Entry* parts;     // [part][slot][row]: each part's candidates, where rows are split
  i64* trace;       // [row][member][record][slot][key, position]
  u32 column_bits;  // 2^column_bits neighbouring threads take neighbouring vectors of rows
  u32 team_bits;    // 2^team_bits threads of a block share each of those
  u32 tiles;        // blocks for each part
  u32 splits;       // parts of each row
  u32 records;      // that each thread writes to the trace
};

// A thread's place among those that share a row. The members of all the row's parts take its vectors in turn, so member
// m reads vectors m, m + count, m + 2 * count, and so on.
struct Member {
  Address row;  // the first of its OUTPUTS rows
  u32 column;
  u32 part;
  u32 number;     // among the members of all parts
  u32 count;      // of those members
  bool has_row;   // false past the last row, where a thread reads nothing but still joins the shuffles and barriers
  bool is_first;  // of its team in this block, and so the one that writes the team's result

  TOPKLAB_DEVICE Member(const Teams& teams, const Layout& layout) {
    const u32 group_bits = teams.column_bits + teams.team_bits;
    const u32 splits = MERGES_PARTS ? 1 : teams.splits;
    const u32 in_team = (threadIdx.x >> teams.column_bits) & ((1u << teams.team_bits) - 1);
    column = threadIdx.x & ((1u << teams.column_bits) - 1);
    part = splits == 1 ? 0 : blockIdx.x / teams.tiles;
    const u32 tile = blockIdx.x - part * teams.tiles;
    const Address group = Address(tile) * (blockDim.x >> group_bits) + (threadIdx.x >> group_bits);
    row = ((group << teams.column_bits) + column) * OUTPUTS;
    number = (part << teams.team_bits) + in_team;
    count = splits << teams.team_bits;
    has_row = !CHECKED || row < Address(layout.rows);
    is_first = has_row && in_team == 0;
  }
};

}  // namespace topklab
