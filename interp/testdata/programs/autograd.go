// A scalar autograd that trains a tiny network, and an n-body simulation over array vectors.
package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

type value struct {
	data, grad float64
	inputs     []*value
	back       func()
}

func (v *value) String() string { return fmt.Sprintf("%.5f (grad %.5f)", v.data, v.grad) }

func leaf(x float64) *value { return &value{data: x} }

func (v *value) add(w *value) (out *value) {
	return &value{data: v.data + w.data, inputs: []*value{v, w}, back: func() { v.grad += out.grad; w.grad += out.grad }}
}

func (v *value) mul(w *value) *value {
	out := &value{data: v.data * w.data, inputs: []*value{v, w}}
	out.back = func() {
		v.grad += w.data * out.grad
		w.grad += v.data * out.grad
	}
	return out
}

func (v *value) tanh() *value {
	out := value{data: math.Tanh(v.data), inputs: []*value{v}}
	out.back = func() { v.grad += (1 - out.data*out.data) * out.grad }
	return &out
}

func (v *value) backward() int {
	var order []*value
	seen := map[*value]bool{}
	var visit func(*value)
	visit = func(n *value) {
		if !seen[n] {
			seen[n], n.grad = true, 0
			for _, in := range n.inputs {
				visit(in)
			}
			order = append(order, n)
		}
	}
	visit(v)
	v.grad = 1
	for _, n := range slices.Backward(order) {
		if n.back != nil {
			n.back()
		}
	}
	return len(order)
}

type layer struct {
	weights  [][]value
	activate func(*value) *value
}

func (l layer) forward(xs ...*value) (ys []*value) {
	for _, row := range l.weights {
		sum := &row[len(xs)]
		for i, x := range xs {
			sum = sum.add(row[i].mul(x))
		}
		ys = append(ys, l.activate(sum))
	}
	return
}

func train() {
	rng := rand.New(rand.NewPCG(1, 2))
	var params []*value
	dense := func(in, out int, activate func(*value) *value) layer {
		l := layer{make([][]value, out), activate}
		for i := range l.weights {
			l.weights[i] = make([]value, in+1)
			for j := range in + 1 {
				l.weights[i][j].data = rng.Float64()*2 - 1
				params = append(params, &l.weights[i][j])
			}
		}
		return l
	}
	hidden, output := dense(2, 3, (*value).tanh), dense(3, 1, func(v *value) *value { return v })
	for step := range 25 {
		loss := leaf(0)
		for _, row := range [][3]float64{{-1, -1, -1}, {-1, 1, 1}, {1, -1, 1}, {1, 1, -1}} {
			miss := output.forward(hidden.forward(leaf(row[0]), leaf(row[1]))...)[0].add(leaf(-row[2]))
			loss = loss.add(miss.mul(miss))
		}
		nodes := loss.backward()
		if step%4 == 0 {
			fmt.Printf("step %2d: loss %.5f, %d nodes, first weight %v\n", step, loss.data, nodes, params[0])
		}
		for _, p := range params {
			p.data -= 0.08 * p.grad
		}
	}
}

type vector [3]float64

func (v vector) plus(k float64, w vector) vector {
	for i, x := range w {
		v[i] += k * x
	}
	return v
}

func (v vector) norm() float64 { return math.Sqrt(v[0]*v[0] + v[1]*v[1] + v[2]*v[2]) }

type body struct {
	at, speed vector
	mass      float64
}

type system [3]body

func (s *system) advance(dt float64) {
	for i := range s {
		for j := range i {
			a, b := &s[i], &s[j]
			gap := b.at.plus(-1, a.at)
			k := dt / math.Pow(gap.norm(), 3)
			a.speed, b.speed = a.speed.plus(k*b.mass, gap), b.speed.plus(-k*a.mass, gap)
		}
	}
	for i, b := range s {
		s[i].at = b.at.plus(dt, b.speed)
	}
}

func main() {
	x, y := leaf(0.5), leaf(-2)
	z := x.mul(x).add(x.mul(y)).tanh()
	fmt.Println("gradient:", z.backward(), z, x, y)
	train()
	s := system{{mass: 10}, {vector{1}, vector{1: 3}, 0.1}, {vector{1: -2}, vector{2, 0, 0.5}, 0.2}}
	var history []system
	for step := range 120 {
		if step%30 == 0 {
			history = append(history, s)
		}
		s.advance(0.01)
	}
	for i, past := range history {
		fmt.Printf("orbit %d: %.4f %.4f\n", i, past[1], past[2].at.norm())
	}
}
