package ops

import (
	"slices"
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
)

// assignPolicies sets those of an op's policies that go by its name.
func assignPolicies(o *Op) {
	base, _, _ := strings.Cut(o.Name, ".")
	among := func(name, list string) bool { return slices.Contains(strings.Fields(list), name) }
	switch {
	case among(base, `conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d mm bmm matmul addmm addbmm baddbmm
		linear prelu scaled_dot_product_attention tensordot`):
		o.Autocast = core.ToNarrow
	case among(base, `avg_pool3d adaptive_avg_pool3d adaptive_max_pool3d max_pool3d grid_sampler grid_sampler_2d grid_sampler_3d polar prod stft cdist trace
		view_as_complex reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d replication_pad3d
		mse_loss l1_loss huber_loss smooth_l1_loss nll_loss nll_loss2d nll_loss_nd cross_entropy_loss kl_div margin_ranking_loss
		ctc_loss soft_margin_loss cosine_embedding_loss hinge_embedding_loss binary_cross_entropy binary_cross_entropy_with_logits
		fft_fft fft_ifft fft_rfft fft_irfft fft_hfft fft_ihfft fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2 fft_fftn fft_ifftn fft_rfftn fft_irfftn`):
		o.Autocast = core.ToFloat32
	}
	switch plain := strings.Trim(base, "_"); {
	case among(plain, "add sub subtract rsub mul multiply bitwise_and bitwise_or bitwise_xor and or xor"):
		o.Numbers = core.WrapAround
	case among(plain, "clamp clip clamp_min clamp_max hardtanh threshold copy"):
		o.Numbers = core.MustFit
	case among(plain, "where scalar_tensor full"): // exported programs make the numbers for where with the other two
		o.Numbers = core.MustFitWide
	}
	o.TakesVarying = among(strings.TrimSuffix(base, "_"), `add sub rsub mul div lerp addcmul addcdiv clamp clamp_min clamp_max maximum minimum
		where masked_fill fill full full_like eq ne lt le gt ge`)
}
