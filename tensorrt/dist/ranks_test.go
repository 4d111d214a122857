package dist_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/gotpu/gotpu/internal/sourcetest"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/optim"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// Rank r starts with [4r, 4r+1, 4r+2, 4r+3], as in the manual of torch.distributed.
func TestCollectives(t *testing.T) {
	onEachBackend(t, func(t *testing.T) {
		for _, c := range []struct {
			f    func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor
			want string
		}{
			{func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor { return r.AllReduce(x, dist.Sum) }, "[[24 28 32 36] [24 28 32 36] [24 28 32 36] [24 28 32 36]]"},
			{func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor { return r.Along("y").AllReduce(x, dist.Max) }, "[[4 5 6 7] [4 5 6 7] [12 13 14 15] [12 13 14 15]]"},
			{func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor { return r.ReduceScatter(x, dist.Mean, 0) }, "[[6] [7] [8] [9]]"},
			{func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor {
				return r.Along("x").AllGather(x.Narrow(0, 0, 2).Reshape(2, 1), -1)
			}, "[[0 8 1 9] [4 12 5 13] [0 8 1 9] [4 12 5 13]]"},
			{func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor { return r.AllToAll(x, 0, 0) }, "[[0 4 8 12] [1 5 9 13] [2 6 10 14] [3 7 11 15]]"},
			{func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor { return r.Along("y").Broadcast(x.Max(), 1) }, "[[7] [7] [15] [15]]"},
			{func(r *dist.Rank, x *tensor.Tensor) *tensor.Tensor {
				r.Send(x.Min(), (r.Index()+1)%r.Size())
				r.Barrier()
				return r.Recv((r.Index() + 3) % r.Size())
			}, "[[12] [0] [4] [8]]"},
		} {
			mesh, got := square(), make([][]float64, 4)
			mesh.Run(func(r *dist.Rank) {
				y := c.f(r, tensor.Arange(4.0).Add(4*r.Index()))
				got[r.Index()] = y.Float64s()
				want(t, y.Device(), mesh.Device(r.Index()))
			})
			want(t, got, c.want)
		}
	})
}

func TestATwoStagePipelineFollowsOneDevice(t *testing.T) {
	const parts = 2
	halves := func(first, second string) (stages [2]nn.Sequential) {
		tensor.Seed(1)
		tensor.OnDevice(first, func() { stages[0] = nn.Sequential{nn.NewEmbedding(11, 16), nn.NewLinear(16, 16), nn.Tanh{}} })
		tensor.OnDevice(second, func() { stages[1] = nn.Sequential{nn.NewLinear(16, 11)} })
		return stages
	}
	start(t)
	stages := halves("tpu", "tpu")
	whole := nn.Sequential{stages[0], stages[1]}
	var single []float64
	for step, opt := 0, optim.NewSGD(nn.Parameters(whole), 0.5); step < steps; step++ {
		tokens, labels := batch(step)
		opt.ZeroGrad()
		loss := lossOf(whole.Forward(tokens), labels)
		loss.Backward()
		opt.Step()
		single = append(single, loss.Item())
	}
	onEachBackend(t, func(t *testing.T) {
		// Two pipelines, each of which takes half of the batch.
		mesh, curve := dist.NewMesh(dist.Axis{Name: "data", Size: 2}, dist.Axis{Name: "stage", Size: 2}), make([]float64, steps)
		models := [2][2]nn.Sequential{halves(mesh.Device(0), mesh.Device(1)), halves(mesh.Device(2), mesh.Device(3))}
		mesh.Run(func(r *dist.Rank) {
			stage, replica := r.Along("stage"), r.Along("data").Index()
			net := models[replica][stage.Index()]
			opt := optim.NewSGD(nn.Parameters(net), 0.5)
			for step := range steps {
				tokens, labels := batch(step)
				opt.ZeroGrad()
				var sent tensors
				total := tensor.Zeros()
				for part := range parts {
					if at := 4*replica + 2*part; stage.Index() == 0 {
						sent = append(sent, net.Forward(tokens.Narrow(0, at, 2)))
						stage.Send(sent[part], 1)
					} else {
						h := stage.Recv(0).RequireGrad()
						loss := lossOf(net.Forward(h), labels.Narrow(0, at, 2)).Div(2 * parts)
						loss.Backward()
						stage.Send(h.Grad(), 0)
						total = total.Add(loss.Detach())
					}
				}
				for _, h := range sent {
					h.BackwardWith(stage.Recv(1))
				}
				for _, p := range nn.Parameters(net) {
					r.Along("data").Send(p.Grad(), 1-replica)
					tensor.NoGrad(func() { p.Grad().AddInPlace(r.Along("data").Recv(1 - replica)) })
				}
				opt.Step()
				total = r.AllReduce(total, dist.Sum)
				if r.Index() == 0 {
					curve[step] = total.Item()
				}
			}
		})
		wantClose(t, "losses", curve, single, 1e-5)
	}, "mode", "fuse")
}

func TestMismatchesNameBothLines(t *testing.T) {
	start(t)
	at := `at \S*` + sourcetest.File() + `:\d+`
	for pattern, f := range map[string]func(r *dist.Rank){
		`disagree: rank . is in All\w+\(f32\[2\], \w+\) ` + at + `, and rank . is in All.* ` + at: func(r *dist.Rank) {
			if r.Index() == 0 {
				r.AllReduce(tensor.Ones(2), dist.Sum)
			}
			r.AllGather(tensor.Ones(2), 0)
		},
		`disagree: .*f32\[[12]\].*, and .*f32\[[12]\]`: func(r *dist.Rank) { r.AllReduce(tensor.Ones(1+r.Index()), dist.Sum) },
		`for ever: rank 0 is in Recv from rank 1 ` + at + `; rank 1 is in Barrier\(\) ` + at: func(r *dist.Rank) {
			if r.Index() == 0 {
				r.Recv(1)
			}
			r.Barrier()
		},
		`rank 0 is in Barrier\(\) ` + at + `; rank 1 has returned`: func(r *dist.Rank) {
			if r.Index() == 0 {
				r.Barrier()
			}
		},
		`rank 0 never received what rank 1 sent ` + at: func(r *dist.Rank) { r.Send(tensor.Ones(1), 0) },
		`inner sizes differ`: func(r *dist.Rank) {
			tensor.Ones(2, 2).MatMul(tensor.Ones(2+r.Index(), 2))
			r.Barrier()
		},
		`there is no rank 2 among 2`:  func(r *dist.Rank) { r.Recv(2) },
		`"median" is not a reduction`: func(r *dist.Rank) { r.AllReduce(tensor.Ones(1), "median") },
	} {
		if err := tensor.Try(func() { line(2).Run(f) }); !regexp.MustCompile(pattern).MatchString(fmt.Sprint(err)) {
			t.Errorf("got %v, want %s", err, pattern)
		}
	}
}
