package dist_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

var tableShardings = []dist.TableSharding{dist.ByTable, dist.ByRow, dist.ByColumn}

type recommender struct {
	Users, Items nn.Module
	Tags         interface{ ForwardBags(nn.Bags) *tensor.Tensor }
	Head         *nn.Linear
}

// recommenderLosses trains on one device with dense gradients if the mesh is nil. No size of a table divides evenly.
func recommenderLosses(t *testing.T, mesh *dist.Mesh, how dist.TableSharding, backend string, steps int) (losses []float64) {
	tensor.Seed(1)
	users, items, tags := nn.NewEmbedding(41, 6), nn.NewEmbeddingBag(103, 6), nn.NewEmbeddingBag(57, 6)
	tags.Pooling = "sum"
	net := &recommender{Users: users, Items: items, Tags: tags, Head: nn.NewLinear(18, 1)}
	user, item, label := tensor.RandInt(0, 41, 8), tensor.RandInt(0, 103, 8, 3), tensor.Rand(8, 1)
	bags := nn.Bags{Indices: tensor.RandInt(0, 57, 20), Offsets: tensor.From([]int{0, 0, 3, 4, 9, 9, 15, 19}), Weights: tensor.Rand(20)}
	if mesh != nil {
		tables := mesh.ShardTables("x", how, users, items, tags)
		net.Users, net.Items, net.Tags = tables[0], tables[1], tables[2]
		mesh.DDP(net.Head, "x")
		user, item = mesh.Distribute(user, dist.Shard(0)), mesh.Distribute(item, dist.Shard(0))
	}
	if err := tpu.Set("backend", backend); err != nil {
		t.Fatal(err)
	}
	for opt := optim.NewRowWiseAdagrad(nn.Parameters(net), 0.05); len(losses) < steps; opt.ZeroGrad() {
		tensor.Scope(func() {
			features := tensor.Cat(1, net.Users.Forward(user), net.Items.Forward(item), net.Tags.ForwardBags(bags))
			loss := nn.MSE(net.Head.Forward(features), label)
			loss.Backward()
			if rows, _ := items.Weight.SparseGrad(); (rows != nil) != (mesh != nil) {
				t.Errorf("the gradient's indices are %v", rows)
			}
			opt.Step()
			losses = append(losses, loss.Item())
		})
	}
	return losses
}

func TestShardedTablesFollowOneDevice(t *testing.T) {
	start(t)
	single := recommenderLosses(t, nil, "", "emulated", 4)
	if single[3] > 0.8*single[0] {
		t.Fatalf("it does not learn: %v", single)
	}
	for _, how := range tableShardings {
		for i, backend := range append([]string{"emulated"}, backends...) {
			t.Run(fmt.Sprint(how, " ", backend), func(t *testing.T) {
				mode, mesh := "fuse", func() *dist.Mesh { return line(4) }
				if i == 0 {
					mode, mesh = "debug", square
				}
				start(t, "mode", mode)
				wantClose(t, "losses", recommenderLosses(t, mesh(), how, backend, 4), single, 1e-5)
			})
		}
	}
}

func TestNoDeviceHoldsMoreThanItsShareOfTheTables(t *testing.T) {
	const rows, columns, share = 1 << 20, 512, 1 << 31
	for _, how := range tableShardings {
		for _, mode := range []string{"strict", "fuse"} {
			start(t, "backend", "dry", "mode", mode)
			layers := make([]nn.Module, 4)
			tensor.OnDevice("cpu", func() {
				for i := range layers {
					layers[i] = nn.NewEmbeddingBag(rows, columns)
				}
			})
			tables := line(4).ShardTables("x", how, layers...)
			opt := optim.NewRowWiseAdagrad(nn.Parameters(tables), 0.1)
			for range 2 {
				tensor.Scope(func() {
					opt.ZeroGrad()
					indices, loss := line(4).Distribute(tensor.RandInt(0, rows, 256, 8), dist.Shard(0)), tensor.Zeros()
					for _, table := range tables {
						loss = loss.Add(table.Forward(indices).Tanh().Sum())
					}
					loss.Backward()
				})
				opt.Step()
			}
			for _, device := range profiler.MeshAfterGC().Devices {
				if device.PeakBytes < share || device.PeakBytes > share+share/20 {
					t.Errorf("by %s in %s, a device's peak is %.2f times its share", how, mode, float64(device.PeakBytes)/share)
				}
			}
		}
	}
}

func TestWrongTablesAreRefused(t *testing.T) {
	start(t)
	table := nn.NewEmbedding(8, 4)
	wantError(t, func() { line(4).ShardTables("x", "rows", table) }, `not "rows"`)
	wantError(t, func() { line(4).ShardTables("x", dist.ByRow, table, nn.NewLinear(2, 2)) }, "*nn.Linear is not")
	want(t, dist.MeshOf(table.Weight) == nil && !table.Sparse, "true")
	sharded := line(4).ShardTables("x", dist.ByRow, table)[0]
	wantError(t, func() { line(4).ShardTables("x", dist.ByColumn, table) }, "already on mesh(x=4)")
	wantError(t, func() { sharded.ForwardBags(nn.Bags{}) }, "needs an *nn.EmbeddingBag")
	wantError(t, func() { sharded.Forward(tensor.From([]int{1, 8})).Float64s() }, "8")
}
