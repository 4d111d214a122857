"""Checks that transformers, PEFT and diffusers give on the device what they give on the CPU. See checks.py.

gotpu run --precision highest test/device/libraries.py -- [CHECK ...]
"""

import tempfile

import checks
import numpy
import PIL.Image
import torch
import transformers
from checks import same_on_both

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def small_llama():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, num_hidden_layers=2, tie_word_embeddings=True, **sizes)
    return transformers.LlamaForCausalLM(config)


def train(model, device, **options):
    """Returns the losses that Trainer logs, with its default optimiser. Nothing tells it of the device."""
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(99, (16, 12))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=device == "cpu",
            max_steps=4,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            learning_rate=1e-2,
            logging_steps=1,
            save_steps=4,
            disable_tqdm=True,
            **options,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:4])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        assert next(model.parameters()).device.type == device
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return losses, trainer.evaluate()["eval_loss"]


def check_trainer():
    same_on_both(lambda device: train(small_llama(), device, gradient_checkpointing=True), **CLOSE)


def check_peft():
    import peft

    def compute(device):
        model = peft.get_peft_model(small_llama(), peft.LoraConfig(r=4, task_type="CAUSAL_LM"))
        losses = train(model, device)
        return losses, model.merge_and_unload()(torch.arange(8, device=device)[None]).logits

    same_on_both(compute, **CLOSE)


def check_generate():
    def compute(device):
        model, prompts = small_llama().to(device), torch.randint(3, 99, (2, 5)).to(device)
        mask = torch.tensor([[0, 0, 1, 1, 1], [1] * 5], device=device)
        ways = [{}, {"num_beams": 3}, {"repetition_penalty": 1.5}, {"do_sample": True, "top_k": 1, "top_p": 0.9}]
        return [model.generate(prompts, attention_mask=mask, max_new_tokens=8, **way) for way in ways]

    same_on_both(compute)


def check_diffusers():
    import diffusers

    def compute(device):
        blocks = {
            "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
            "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
        }
        sizes = {"block_out_channels": [16, 32], "layers_per_block": 1, "norm_num_groups": 4, "cross_attention_dim": 8}
        unet, scheduler = diffusers.UNet2DConditionModel(**blocks, **sizes).to(device), diffusers.DDPMScheduler()
        clean, noise, text = (torch.randn(shape).to(device) for shape in [(2, 4, 8, 8), (2, 4, 8, 8), (2, 3, 8)])
        times = torch.tensor([10, 700], device=device)
        loss = torch.nn.functional.mse_loss(unet(scheduler.add_noise(clean, noise, times), times, text).sample, noise)
        loss.backward()
        scheduler.set_timesteps(2, device=device)
        with torch.no_grad():
            for time in scheduler.timesteps:
                noise = scheduler.step(unet(noise, time, text).sample, time, noise, torch.manual_seed(1)).prev_sample
        return loss, unet.conv_in.weight.grad, noise

    same_on_both(compute, rtol=1e-4, atol=1e-4)


def same_pipeline(task, model, given, **options):
    """Compares a pipeline's answers, with a real model."""
    wanted, found = (transformers.pipeline(task, model, device=device)(given, **options) for device in ("cpu", "tpu"))
    for got, want in zip(*map(torch.utils._pytree.tree_leaves, (found, wanted)), strict=True):
        assert abs(got - want) < 1e-4 if isinstance(want, float) else got == want, (found, wanted)


def check_text_pipeline():
    same_pipeline("text-generation", "distilbert/distilgpt2", "A TPU is", max_new_tokens=6, do_sample=False)


def check_vision_pipeline():
    picture = PIL.Image.effect_mandelbrot((224, 224), (-2, -1.5, 1, 1.5), 50).convert("RGB")
    same_pipeline("image-classification", "microsoft/resnet-50", picture)


def check_speech_pipeline():
    seconds = numpy.arange(16000, dtype=numpy.float32) / 16000
    sound = numpy.sin(2000 * seconds**2) * numpy.sin(20 * seconds)
    same_pipeline("automatic-speech-recognition", "openai/whisper-tiny", sound, generate_kwargs={"max_new_tokens": 4})


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    checks.run(globals())
