/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The C side of interrupt.rs. The build puts this in front of the shims of ferry
 * and of ferry_sim, which must load without it. Each has its own count, and they
 * nest as two C callers of local_irq_save() do.
 */
#ifdef lacks_interrupt_guards

#include <linux/bug.h>
#include <linux/irqflags.h>
#include <linux/percpu.h>
#include <linux/preempt.h>

void ferry_shim_interrupts_off(void);
void ferry_shim_interrupts_on(void);

static DEFINE_PER_CPU(unsigned int, interrupt_guards);
static DEFINE_PER_CPU(unsigned long, flags_before_guards);

void ferry_shim_interrupts_off(void)
{
	unsigned long flags;

	/* An NMI could come between the count and the flags. */
	WARN_ON_ONCE(in_nmi());
	local_irq_save(flags);
	preempt_disable();
	if (__this_cpu_inc_return(interrupt_guards) == 1)
		__this_cpu_write(flags_before_guards, flags);
}

void ferry_shim_interrupts_on(void)
{
	if (__this_cpu_dec_return(interrupt_guards) == 0)
		local_irq_restore(__this_cpu_read(flags_before_guards));
	/* Last, so that a task that was woken meanwhile gets its turn. */
	preempt_enable();
}

#endif
